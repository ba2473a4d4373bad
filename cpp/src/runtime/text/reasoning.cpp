#include "runtime/text/reasoning.h"

#include <utility>

#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr std::pair<std::string_view, std::string_view> kBlocks[] = {
    {"<think>", "</think>"},
    {"<thinking>", "</thinking>"},
    {"<thought>", "</thought>"},
    {"<Thought>", "</Thought>"},
    {"<reasoning>", "</reasoning>"},
    {"<reflection>", "</reflection>"},
    {"<scratchpad>", "</scratchpad>"},
    {"<seed:think>", "</seed:think>"},
    {"[THINK]", "[/THINK]"},
    {"◁think▷", "◁/think▷"},
    {"<|begin_of_thought|>", "<|end_of_thought|>"},
    {"<|START_THINKING|>", "<|END_THINKING|>"},
    {"<|channel|>analysis<|message|>", "<|channel|>final<|message|>"}};
constexpr size_t kLongestBlock = 500'000;  // bytes

}  // namespace

ReasoningFilter::ReasoningFilter(const Tags& tags, Warn warn) : warn_(std::move(warn)) {
  for (int32_t i = 0; i < static_cast<int32_t>(std::size(kBlocks)); ++i) {
    if (!has_tag(tags, kBlocks[i].first)) openings_.emplace(kBlocks[i].first, Ints{i});
  }
}

std::string ReasoningFilter::feed(std::string_view fragment, bool last) {
  std::string said;
  std::string_view rest = held_.append(fragment);
  while (!rest.empty()) {
    std::string_view taken = first_characters(rest, 1), words = taken;
    // After a backtick, a tag is only being talked about.
    const bool may_open = before_ != '`' && !is_alnum(first_character(rest));
    if (may_open && !last && begins_tag(openings_, rest)) break;
    if (const auto* opening = may_open ? tag_at(openings_, rest) : nullptr) {
      const std::string_view closing = kBlocks[opening->second[0]].second;
      words = rest.substr(0, kLongestBlock);
      taken = words = words.substr(0, words.size() - cut_character_size(words));
      const size_t end = words.find(closing, std::exchange(searched_, 0));
      if (end != words.npos) {
        taken = rest.substr(0, end + closing.size()), words = " ";
      } else if (rest.size() < kLongestBlock && !last) {
        searched_ = rest.size() - std::min(rest.size(), closing.size());
        break;
      } else if (rest.size() < kLongestBlock && !begun_) {
        words = " ";
        warn_(join({"The text is all reasoning, as its ", opening->first,
                    " is never closed. Nothing is spoken."}));
      }
    }
    said += words;
    begun_ = begun_ || !strip(words).empty();
    before_ = taken.back();
    rest.remove_prefix(taken.size());
  }
  held_.erase(0, held_.size() - rest.size());
  return said;
}

}  // namespace tp
