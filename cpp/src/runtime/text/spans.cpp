#include "runtime/text/spans.h"

#include "runtime/text/pattern.h"

namespace tp {
namespace {

// These set the delivery until another of their kind comes.
constexpr char kDeliveryTag[] =
    R"(<\|(emotion|style|prosody:(?:speed|pitch|expressive))[:_]\w+\|>)";

const Pattern& delivery_tags() {
  static const Pattern pattern(kDeliveryTag);
  return pattern;
}

const Pattern& span_tags() {
  static const Pattern pattern(R"(\[(\w+) (start|end)\]|<SE_([se])>(\[\w+\])</SE_\3>)");
  return pattern;
}

std::pair<std::string, std::string> both_ends(const Match& tag) {
  const std::string name(tag[1]), sound(tag[4]);
  if (!name.empty()) return {"[" + name + " start]", "[" + name + " end]"};
  return {"<SE_s>" + sound + "</SE_s>", "<SE_e>" + sound + "</SE_e>"};
}

template <class Pairs>
auto find_first(Pairs& pairs, std::string_view first) {
  return std::find_if(pairs.begin(), pairs.end(), [&](auto& pair) { return pair.first == first; });
}

}  // namespace

void Spans::pass(std::string_view text) {
  for (const Match& tag : span_tags().find_all(text)) {
    const auto ends = both_ends(tag);
    if (const auto open = find_first(opened_, ends.first); open != opened_.end())
      opened_.erase(open);
    if (tag[0] == ends.first && has_tag(tags_, ends.first)) opened_.push_back(ends);
  }
  for (const Match& tag : delivery_tags().find_all(text)) {
    if (!has_tag(tags_, tag[0])) continue;
    const auto kind = find_first(delivery_, tag[1]);
    (kind == delivery_.end() ? delivery_.emplace_back(tag[1], "") : *kind).second = tag[0];
  }
}

std::string Spans::opening(const std::string& text) const {
  static const Pattern leading_tags(std::string(R"((?:\s*(?:)") + kDeliveryTag +
                                    R"(|\[\w+ start\]|<SE_s>\[\w+\]</SE_s>))*)");
  const std::string_view leading = leading_tags.match(text)[0];
  const std::vector<Match> own = delivery_tags().find_all(leading);
  std::string before;
  for (const auto& delivery : delivery_) {
    const auto same_kind = [&](const Match& tag) { return tag[1] == delivery.first; };
    if (std::none_of(own.begin(), own.end(), same_kind)) before += delivery.second;
  }
  for (const auto& span : opened_) {
    if (leading.find(span.first) == leading.npos) before += span.first + " ";
  }
  return before + text;
}

std::string Spans::closing(std::string_view text) const {
  Spans after = *this;
  after.pass(text);
  std::string ends;
  for (const auto& span : after.opened_) ends.insert(0, " " + span.second);
  return ends;
}

std::string Spans::without_carried(std::string_view text) const {
  const auto unless_known = [this](const Match& tag) {
    return std::string(has_tag(tags_, tag[0]) ? "" : tag[0]);
  };
  const std::string spanless = span_tags().replace(text, [&](const Match& tag) {
    const auto [start, end] = both_ends(tag);
    const bool whole = text.find(start) != text.npos && text.find(end) != text.npos;
    return whole ? std::string(tag[0]) : unless_known(tag);
  });
  return delivery_tags().replace(spanless, unless_known);
}

}  // namespace tp
