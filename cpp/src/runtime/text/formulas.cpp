#include "runtime/text/formulas.h"

#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

// Each symbol, and the commands that stand for it.
constexpr std::pair<const char*, std::string_view> kSymbols[] = {
    {"×", " times cdot ast "},
    {"÷", " div "},
    {"±", " pm "},
    {"≤", " le leq "},
    {"≥", " ge geq "},
    {"≠", " ne neq "},
    {"≈", " approx "},
    {"√", " sqrt "},
    {"∞", " infty "},
    {"→", " to rightarrow Rightarrow implies "},
    {"…", " dots ldots cdots "},
    {"\\frac", " frac dfrac tfrac "},
    {"%", " % "},
    {"$", " $ "},
    {"",
     " left right big Big ! text textbf textit mathrm mathbf mathit mathbb mathcal operatorname "
     "boxed displaystyle "},
    {" ", " quad qquad "}};

std::string respelled(std::string latex) {
  // In a replacement, @ is the pattern's next group.
  static const std::pair<Pattern, std::string> respellings[] = {
      {Pattern(R"(\\(?:begin|end)\{[A-Za-z*]+\}|(?<!\\)[&_~])"), " "},
      {Pattern(R"(\^(?:\\circ|\{\\circ\}))"), "°"},
      {Pattern(R"(\{([,.])\})"), "@"},
      {Pattern(R"(frac\s*([0-9])([0-9]))"), "frac{@}{@}"},
      {Pattern(R"(\\sqrt\[([0-9a-z]+)\])"), "@√"},
      {Pattern(R"((?<=[}c])\s+\{)"), "{"}};
  for (const auto& respelling : respellings) {
    latex = respelling.first.replace(latex, [&](const Match& found) {
      std::string text = respelling.second;
      for (int group = 1; text.find('@') != text.npos; ++group)
        text.replace(text.find('@'), 1, found[group]);
      return text;
    });
  }
  return latex;
}

std::string read_command(const Match& command) {
  const std::string name = " " + std::string(command[1]) + " ";
  for (const auto& [symbol, names] : kSymbols) {
    if (names.find(name) != names.npos) return symbol;
  }
  return is_kind(first_character(command[1]), "L") ? name : " ";
}

std::string as_term(std::string_view text) {
  static const Pattern one_term(R"(-?(?:[0-9.,]+|[^\W\d]+))");
  const std::string term(strip(text));
  return one_term.matches_all(term) ? term : "(" + term + ")";
}

std::string without_braces(const Match& found) {
  if (!found.has("group"))
    return " " + as_term(found["above"]) + "/" + as_term(found["below"]) + " ";
  if (found["sign"].empty()) return " " + std::string(found["group"]) + " ";
  return std::string(found["sign"]) + as_term(found["group"]) + " ";
}

}  // namespace

std::string read_formula(std::string latex) {
  static const Pattern command(R"(\\([A-Za-z]+|[^A-Za-z]))"), gap(R"([\s\\{}]+)");
  // Braces with no others in them. Those of a fraction wait for each other.
  static const Pattern innermost(
      R"(\\frac\{(?<above>[^{}]*)\}\{(?<below>[^{}]*)\})"
      R"(|(?<!\\frac)(?<!\})(?<sign>[\^\x{221a}]?)\{(?<group>[^{}]*)\})");
  std::string text = command.replace(respelled(std::move(latex)), read_command);
  while (innermost.occurs_in(text)) text = innermost.replace(text, without_braces);
  return std::string(strip(gap.replace(text, " ")));
}

}  // namespace tp
