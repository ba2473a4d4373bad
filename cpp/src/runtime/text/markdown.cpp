#include "runtime/text/markdown.h"

#include <map>
#include <utility>

#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr char kParagraphBreak[] = "\n\n";
// With the name of a language at most.
constexpr char kFence[] = R"((?:`{3,}|~{3,}) ?[0-9A-Za-z+#.-]{0,20}[ \t]*)";

// Empty if it is not one of those that prose has.
std::string read_entity(const std::string& name) {
  static const std::map<std::string, int32_t> characters = {
      {"amp", '&'},       {"lt", '<'},       {"gt", '>'},       {"quot", '"'},
      {"apos", '\''},     {"nbsp", 0xa0},    {"iexcl", 0xa1},   {"cent", 0xa2},
      {"pound", 0xa3},    {"yen", 0xa5},     {"sect", 0xa7},    {"copy", 0xa9},
      {"laquo", 0xab},    {"shy", 0xad},     {"reg", 0xae},     {"deg", 0xb0},
      {"plusmn", 0xb1},   {"middot", 0xb7},  {"raquo", 0xbb},   {"frac14", 0xbc},
      {"frac12", 0xbd},   {"frac34", 0xbe},  {"iquest", 0xbf},  {"times", 0xd7},
      {"szlig", 0xdf},    {"divide", 0xf7},  {"oelig", 0x153},  {"thinsp", 0x2009},
      {"ndash", 0x2013},  {"mdash", 0x2014}, {"lsquo", 0x2018}, {"rsquo", 0x2019},
      {"ldquo", 0x201c},  {"rdquo", 0x201d}, {"bdquo", 0x201e}, {"bull", 0x2022},
      {"hellip", 0x2026}, {"euro", 0x20ac},  {"trade", 0x2122}, {"rarr", 0x2192},
      {"minus", 0x2212},  {"ne", 0x2260},    {"le", 0x2264},    {"ge", 0x2265}};
  static const std::map<std::string, int32_t> accents = {
      {"grave", 0x300}, {"acute", 0x301}, {"circ", 0x302},  {"tilde", 0x303},
      {"uml", 0x308},   {"ring", 0x30a},  {"cedil", 0x327}, {"caron", 0x30c}};
  if (name[0] == '#') {
    const bool hexadecimal = name[1] == 'x' || name[1] == 'X';
    return encode_character(
        std::stoi(name.substr(1 + hexadecimal), nullptr, hexadecimal ? 16 : 10));
  }
  if (characters.count(name)) return encode_character(characters.at(name));
  const auto accent = accents.find(name.substr(1));
  return accent == accents.end() ? "" : normalize_nfc(name[0] + encode_character(accent->second));
}

// As opposed to 2 * 3, 2*3, 2**3 and snake_case.
bool is_emphasis(int32_t left, std::string_view run, int32_t right) {
  if (is_space(left) && is_space(right)) return false;
  const bool in_word = is_alnum(left) && is_alnum(right);
  if (run[0] == '_') return !in_word;
  const bool in_number = is_kind(left, "Nd") && is_kind(right, "Nd");
  return left > 127 || right > 127 || !(run == "*" ? in_word : in_number);
}

}  // namespace

std::string MarkdownStripper::feed(std::string_view fragment, bool last) {
  const std::string all = std::exchange(held_, {}).append(fragment);
  std::string_view text = all;
  std::string said;
  for (size_t end; (end = text.find_first_of("\r\n")) != text.npos;) {
    const std::string_view ending = text.substr(end, text.substr(end, 2) == "\r\n" ? 2 : 1);
    said += part(text.substr(0, end), true);
    said += kind_ == Line::kHeading || kind_ == Line::kRow ? kParagraphBreak : ending;
    kind_ = Line::kUnknown, before_ = ' ';
    text.remove_prefix(end + ending.size());
  }
  return said + part(text, last);
}

std::string MarkdownStripper::part(std::string_view text, bool ended) {
  static const Pattern undecided(std::string(R"([\s\d.)>#+*_=:|`~\x{2022}-]*+|[\s>]*+)") + kFence);
  // A line that says nothing: a rule, a heading's underline, a table's rule, or a code fence.
  static const Pattern silent(std::string(R"([\s>]*+(?:(?:[-*_=:|][ \t]*){3}[-*_=:| \t]*+|)") +
                              kFence + ")");
  static const Pattern opening(R"((?:[ \t]*>(?=[ >]|\z))*+[ \t]*(?:(?<heading>#{1,6} )|)"
                               R"((?<item>[-+*\x{2022}] |(?=\d\d?[.)] ))|(?<row>\|))?)");
  if (kind_ != Line::kUnknown) return inline_part(text, ended);
  if (!(ended && !text.empty()) && undecided.matches_all(text)) {
    held_ = text;
    return "";
  }
  if (silent.matches_all(text)) return kParagraphBreak;
  const Match start = opening.match(text);
  kind_ = start.has("heading") ? Line::kHeading
          : start.has("item")  ? Line::kItem
          : start.has("row")   ? Line::kRow
                               : Line::kPlain;
  const char* gap = kind_ != Line::kPlain ? kParagraphBreak : start.end() ? " " : "";
  return gap + inline_part(text.substr(start.end()), ended);
}

std::string MarkdownStripper::inline_part(std::string_view text, bool ended) {
  static const Pattern marks(
      R"(\\(?<escaped>[-+\\`*_\[\]#<>|~$&]))"
      R"(|!?\[(?<label>[^\[\]]{0,200}+)\]\((?<target>(?&piece){0,500}+)\))"
      R"(|&(?<entity>#[0-9]{1,7}|#[xX][0-9A-Fa-f]{1,6}|[0-9A-Za-z]{2,8});)"
      R"(|(?<cell>\|)|`+|(?<run>\*+|_+|~~+)(?(DEFINE)(?<piece>[^()]|\([^()]{0,100}+\))))");
  std::string said;
  size_t done = 0, end = text.size();
  while (const Match mark = marks.search(text, done, !ended)) {
    if (mark.partial()) {
      end = mark.start();
      break;
    }
    said.append(text.substr(done, mark.start() - done)).append(spoken(mark, text));
    done = mark.end();
  }
  held_ = text.substr(end);
  if (end) before_ = last_character(text.substr(0, end));
  return said.append(text.substr(done, end - done));
}

std::string MarkdownStripper::spoken(const Match& mark, std::string_view text) const {
  // As opposed to an aside in brackets.
  static const Pattern address(R"(\s*+(?:<[^<>]*>|\S*+)\s*+(?:["'].*)?)");
  const std::string typed(mark[0]);
  if (mark.has("escaped")) return std::string(mark["escaped"]);
  if (mark.has("target"))
    return address.matches_all(mark["target"]) ? MarkdownStripper().feed(mark["label"], true)
                                               : typed;
  if (mark.has("entity")) {
    const std::string character = read_entity(std::string(mark["entity"]));
    return character.empty() ? typed : character;
  }
  if (mark.has("cell")) return kind_ == Line::kRow ? "," : "|";
  if (!mark.has("run")) return "";
  const int32_t left = mark.start() ? last_character(text.substr(0, mark.start())) : before_;
  const int32_t right = mark.end() < text.size() ? first_character(text.substr(mark.end())) : ' ';
  return is_emphasis(left, typed, right) ? "" : typed;
}

}  // namespace tp
