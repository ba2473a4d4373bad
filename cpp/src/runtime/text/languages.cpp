#include "runtime/text/languages.h"

#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

struct Language {
  std::string_view code, name, abbreviations;
};

// Single letters, and runs of them such as "e.g.", need no entry.
constexpr Language kLanguages[] = {
    {"en", "english",
     "no mr mrs ms messrs dr prof rev fr sr jr st mt ft gen col maj capt lt sgt adm gov sen rep "
     "hon "
     "pres supt inc ltd co corp bros dept univ ave blvd rd vs etc approx cf al fig vol pp ph.d "
     "jan feb apr aug sep sept oct nov dec"},
    {"de", "german", "bzw ca evtl ggf inkl usw vgl nr str hr frl dipl ing abs abb mio mrd sog tel"},
    {"es", "spanish", "sra srta sres dra ud uds av avda lic ing pág núm dña ej aprox tel"},
    {"fr", "french", "mm mme mmes mlle mgr ste av bd env chap éd tél"},
    {"it", "italian", "sig sigg dott ing avv arch geom rag on ecc pag cap gent egr"},
    {"pt", "portuguese", "sra srta dra profa eng av exmo exma ltda pág tel"},
    {"ru", "russian", "ул пр пер гг см стр рис тыс млн млрд руб коп проф акад тов св др"},
    {"zh", "chinese", ""},
    {"ja", "japanese", ""},
    {"ko", "korean", ""}};

constexpr std::string_view kSentenceOpeners =
    "An The This That These Those There Here He She It We They You His Her Its Our Their My Your "
    "What When Where Which Who Why How But And Or So Yet Then However If As After Before Because "
    "Although While In On At For With From Do Does Did Is Are Was Were Some Many Most All "
    "Yes No Not Now Today Please Let Also Thus Still Well Perhaps Maybe Only Just Even Once Since "
    "Until Meanwhile Finally First Next Every Each One Both Other Such Nothing To Of By Can Will "
    "Would Could Should Have Has Had";

bool is_listed(std::string_view word, std::string_view list) {
  return !word.empty() &&
         (" " + std::string(list) + " ").find(" " + std::string(word) + " ") != std::string::npos;
}

std::string stem_of(std::string_view given) {
  const std::string folded = fold_case(strip(given));
  return folded.substr(0, folded.find_first_of("-_"));
}

}  // namespace

std::string language_name(std::string_view given) {
  for (const Language& language : kLanguages) {
    if (language.code == stem_of(given)) return std::string(language.name);
  }
  return std::string(given);
}

std::string language_code(std::string_view given) {
  const std::string stem = stem_of(given);
  for (const Language& language : kLanguages) {
    if (language.name == stem) return std::string(language.code);
  }
  return stem.size() == 2 ? stem : "";
}

bool is_abbreviation(std::string_view word, std::string_view code) {
  static const Pattern initials(R"(\p{LC}(?:\.\p{LC})*)");
  const std::string folded = fold_case(word);
  for (const Language& language : kLanguages) {
    const bool counts =
        language.code == "en" || language.code == code || (code.empty() && language.code != "it");
    if (counts && is_listed(folded, language.abbreviations)) return true;
  }
  return initials.matches_all(word);
}

bool opens_sentences(std::string_view word) { return is_listed(word, kSentenceOpeners); }

}  // namespace tp
