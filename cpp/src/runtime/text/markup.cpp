#include "runtime/text/markup.h"

#include "runtime/text/formulas.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

// Each of these elements' tags stands for a paragraph's end, a space or nothing.
constexpr char kMarkup[] =
    R"((?<fence>`{3,20})|(?<kept>\\[\\`$<~]|`[^`\r\n]{1,80}`))"
    R"(|(?<![\d~])(?:(?<!\p{L})|(?=~~\d))~~(?!\s)[^~\r\n]{1,200}(?<!\s)~~)"
    R"(|<del>[^<]{0,200}</del>|<sup><a [^<>]{0,200}>[^<]{0,10}</a></sup>|<\?xml [^<>]{0,80}>)"
    R"(|<!--(?&remark){0,500}-->)"
    R"(|<sup>(?<raised>[-+\x{2212}]?[0-9.,]{1,10}|[b-df-np-z])</sup>)"
    R"(|<sup>(?<ending>\p{L}{1,4})</sup>)"
    R"(|<sub alias=["'](?<alias>[^"<>]{0,200})["']>[^<]{0,200}</sub>)"
    R"(|</?(?<element>(?<block>p|div|ul|ol|li|h[1-6]|hr|table|tr|blockquote|pre|details|summary))"
    R"(|(?<apart>speak|voice|break|s|audio|br|td|th|sub|sup|img|answer|think)"
    R"(|(?:amazon|google|mstts):[a-z-]{1,20})|prosody|emphasis|say-as|phoneme|lang|mark|bookmark)"
    R"(|w|token|a|b|i|u|em|strong|span|code|kbd|small|font|thead|tbody))"
    // Each attribute has a value, so that `a<b and c>d` is no tag.
    R"re((?:\s{1,40}(?:alt="(?<alt>[^"<>]{0,500})"|[\w:-]{1,40} ?= ?)re"
    R"((?:"[^"<>]{0,500}"|'[^'<>]{0,500}'|[\w.%+-]{1,40}))){0,12}+\s{0,40}/?>)"
    R"(|\\(?:\(|\[(?!\p{L}{2}))(?<formula>(?&latex){1,500}+)\\[)\]])"
    R"(|(?<![$0-9A-Za-z])(?:\$\$(?<display>(?&math){1,300}+)\$\$)"
    R"(|\$(?!\s)(?<inline>(?&math){1,300}+)(?<!\s|US|/R)\$)(?![$0-9]))"
    R"((?(DEFINE)(?<remark>[^-]|-[^-])(?<latex>[^\\]|\\[^()\[\]]))"
    // A price is soon followed by a word, which a formula has only as a command or in braces.
    R"((?<math>\\[A-Za-z]{1,20}+|\\.|\{[^{}$]{0,60}\}|[^\p{L}$\\`])"
    R"(|(?:(?<![0-9] )[A-Za-z]{1,3}+|[A-Za-z])(?![A-Za-z]))))";

}  // namespace

std::string MarkupStripper::feed(std::string_view fragment, bool last) {
  static const Pattern marks(kMarkup);
  const std::string_view text = held_.append(fragment);
  std::string said;
  size_t done = first_characters(text, 1).size(), start = done;
  while ((start = std::min(text.find_first_of("\\`~<$", start), text.size())) < text.size()) {
    const Match mark = marks.match(text, start, !last);
    if (mark.partial()) break;
    if (!mark) {
      ++start;
      continue;
    }
    said.append(text.substr(done, start - done)).append(spoken(mark));
    done = start = mark.end();
  }
  said += text.substr(done, start - done);
  held_.erase(0, start - last_characters(text.substr(0, start), 1).size());
  return said;
}

std::string MarkupStripper::spoken(const Match& mark) {
  static const Pattern markdown(R"([-+`*_\[\]#>|~])");
  const auto group = [&](const char* name) { return std::string(mark[name]); };
  in_code_ ^= mark.has("fence");
  if (in_code_ || mark.has("fence") || mark.has("kept") ||
      (mark.has("element") && has_tag(tags_, mark[0])))
    return std::string(mark[0]);
  if (!group("alt").empty()) return " " + group("alt") + " ";
  if (mark.has("element")) return mark.has("block") ? "\n\n" : mark.has("apart") ? " " : "";
  if (const auto formula = group("formula") + group("display") + group("inline");
      !formula.empty()) {
    return markdown.replace(read_formula(formula),
                            [](const Match& sign) { return "\\" + std::string(sign[0]); });
  }
  return mark.has("raised") ? "^" + group("raised") : group("ending") + group("alias");
}

}  // namespace tp
