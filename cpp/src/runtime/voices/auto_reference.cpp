#include "runtime/voices/auto_reference.h"

#include <algorithm>

#include "runtime/text/unicode.h"

namespace tp {
namespace {

constexpr double kReferenceSeconds = 8;
constexpr int64_t kFramingTokens = 64;  // that a family may put around a reference

}  // namespace

AutoReference::AutoReference(const Prompter& prompter, Script script, bool fresh)
    : prompter_(prompter),
      script_(std::move(script)),
      invents_(script_.invents && !fresh),
      room_(prompter.build(script_).room / (invents_ ? 2 : 1)) {
  // A streamed segment's prompt is made before its end is known.
  if (!script_.raw && script_.layout != "streamed") spans_.emplace(prompter.manifest().tags);
}

Script AutoReference::script(const std::string& text) const {
  const Match own = prompter_.speaker_tag().match(text);
  const std::string words = text.substr(own ? own.end() : 0);
  Script result = script_;
  result.text = (own ? std::string(own[0]) : tag_) +
                (spans_ ? spans_->opening(words) + spans_->closing(text) : words);
  for (const std::string& tag : speaker_tags(text)) result.cast.insert(tag);
  return result;
}

// A row of stars between scenes is only a pause, and so is an emoji.
bool AutoReference::has_words(const std::string& text) const {
  const std::string words =
      prompter_.speaker_tag().replace(spans_ ? spans_->without_carried(text) : text, "");
  return has_alnum(words) || has_tag(prompter_.manifest().tags, words);
}

void AutoReference::expect(std::string_view text) {
  for (const std::string& tag : speaker_tags(text)) script_.cast.insert(tag);
}

bool AutoReference::listens_to(const std::string& text) const {
  if (!invented_) return invents_;
  const AudioFormat& audio = prompter_.manifest().audio;
  const std::string tagged = script(text).text;
  bool wanting =
      invented_->codes.size() / audio.codebooks() * audio.frame_seconds() < kReferenceSeconds;
  for (const std::string& tag : speaker_tags(tagged))
    wanting |= invented_->text.find(tag) == std::string::npos;
  return wanting && fits(invented_->text + " " + tagged, invented_->codes);
}

void AutoReference::note(const std::string& text, const Ints& codes) {
  const bool listens = !codes.empty() && listens_to(text);
  Reference heard{script(text).text, codes, {}, {}};
  const Names tags = speaker_tags(heard.text);
  expect(text);
  tag_ = tags.empty() ? "" : tags.back();
  if (spans_) spans_->pass(text);
  if (!listens) return;
  if (invented_) {
    heard.text = invented_->text + " " + heard.text;
    heard.codes.insert(heard.codes.begin(), invented_->codes.begin(), invented_->codes.end());
  }
  if (fits(heard.text, heard.codes))
    script_.reference = invented_ = std::make_shared<Reference>(std::move(heard));
}

Names AutoReference::speaker_tags(std::string_view text) const {
  Names tags;
  for (const Match& tag : prompter_.speaker_tag().find_all(text)) tags.emplace_back(tag[0]);
  return tags;
}

bool AutoReference::fits(const std::string& text, const Ints& codes) const {
  const int64_t frames = codes.size() / prompter_.manifest().audio.codebooks();
  return static_cast<int64_t>(prompter_.encode(text).size()) + frames + kFramingTokens <= room_;
}

}  // namespace tp
