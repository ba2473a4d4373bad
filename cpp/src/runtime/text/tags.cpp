#include "runtime/text/tags.h"

#include "runtime/text/cleaning.h"
#include "runtime/text/pattern.h"
#include "runtime/text/unicode.h"

namespace tp {
namespace {

std::string stand_in(const Ints& number) {
  return "<\xee\x80\x80" + std::to_string(number[0]) + ">";
}

}  // namespace

const Tags::value_type* tag_at(const Tags& tags, std::string_view text) {
  // A spelling sorts after each of its own beginnings, so the last match is the longest.
  const Tags::value_type* longest = nullptr;
  for (auto tag = tags.lower_bound(std::string(text.substr(0, 1)));
       tag != tags.end() && tag->first <= text; ++tag) {
    if (starts_with(text, tag->first)) longest = &*tag;
  }
  return longest;
}

bool has_tag(const Tags& tags, std::string_view text) {
  const auto occurs = [&](const auto& tag) { return text.find(tag.first) != text.npos; };
  return std::any_of(tags.begin(), tags.end(), occurs);
}

bool begins_tag(const Tags& tags, std::string_view text) {
  return std::any_of(tags.begin(), tags.end(), [&](const auto& tag) {
    return tag.first.size() > text.size() && starts_with(tag.first, text);
  });
}

bool may_end_in_tag(const Tags& tags, std::string_view text) {
  for (; !text.empty(); text.remove_prefix(1)) {
    if (begins_tag(tags, text)) return true;
  }
  return false;
}

TagShield::TagShield(const Tags& tags) {
  static const Pattern enclosed(R"([^\p{L}\p{N}].*\w.*[^\p{L}\p{N}])"), safe(kTagPattern);
  for (const auto& tag : tags) {
    if (enclosed.matches_all(tag.first) && !safe.matches_all(tag.first))
      fragile_.emplace(tag.first, Ints{static_cast<int32_t>(fragile_.size())});
  }
}

std::string TagShield::feed(std::string_view fragment, bool last) {
  if (fragile_.empty()) return std::string(fragment);
  const std::string text = held_.append(fragment);
  std::string shielded;
  std::string_view rest = text;
  while (!rest.empty() && (last || !begins_tag(fragile_, rest))) {
    const auto* tag = tag_at(fragile_, rest);
    shielded += tag ? stand_in(tag->second) : std::string(1, rest[0]);
    rest.remove_prefix(tag ? tag->first.size() : 1);
  }
  held_ = rest;
  return shielded;
}

std::string TagShield::restore(std::string text) const {
  static const Pattern shielded(R"(<\x{e000}[0-9]+>)");
  return shielded.replace(text, [this](const Match& found) {
    for (const auto& [spelling, number] : fragile_) {
      if (stand_in(number) == found[0]) return spelling;
    }
    return std::string(found[0]);
  });
}

}  // namespace tp
