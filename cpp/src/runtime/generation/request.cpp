#include "runtime/generation/request.h"

#include <algorithm>
#include <cmath>

namespace tp {
namespace {

constexpr int64_t kClosingWords = 2;  // the text's end, and then padding

}  // namespace

void Listener::deliver(double seconds) {
  using std::chrono::steady_clock;
  const std::chrono::duration<double> length(seconds);
  dry_at_ = std::max(dry_at_, steady_clock::now()) +
            std::chrono::duration_cast<steady_clock::duration>(length);
  delivered_ += seconds;
}

double Listener::buffered() const {
  return std::chrono::duration<double>(dry_at_ - std::chrono::steady_clock::now()).count();
}

Request::Request(const Manifest& manifest, Prompt given, SamplingPlan sampling, int64_t max_frames,
                 bool text_open)
    : prompt(std::move(given)),
      plan(std::move(sampling)),
      audio_(manifest.audio),
      width_(manifest.width()),
      codebooks_(manifest.audio.codebooks()),
      max_frames_(max_frames),
      text_open_(text_open) {
  const TensorSpec* window = manifest.graphs.at("talker").find("recent");
  recent.assign(window ? window->shape[1] * codebooks_ : 0, -1);
  for (int64_t i = 0; i < tokens(); ++i) {
    if (prompt.codes[i * codebooks_] >= 0) remember(rows_of(prompt.codes, codebooks_, i, i + 1));
  }
  if (!text_open) return;
  const int64_t given_words = std::max<int64_t>(word_count() - kClosingWords, 0);
  closing_ = rows_of(prompt.words, width_, given_words, word_count());
  prompt.words.resize(given_words * width_);
}

void Request::add_text(const Floats& words, double seconds, bool last) {
  if (all_sampled()) return;  // it was cut short meanwhile, and must stay so
  append(prompt.words, words);
  if (last) append(prompt.words, closing_);
  prompt.seconds += seconds;
  text_open_ = !last;
}

bool Request::wants_text() const {
  return text_open_ && word_count() <= prompt.lead + prompt.room + audio_.lead_steps() &&
         !all_sampled();
}

Floats Request::embeds(int64_t start, int64_t end) const {
  Floats sums = rows_of(prompt.embeds, width_, start, end);
  const int64_t first_word = tokens() - prompt.lead;
  for (int64_t token = std::max(start, first_word); token < end; ++token) {
    const Floats added = word(token - first_word);
    for (int64_t i = 0; i < width_; ++i) sums[(token - start) * width_ + i] += added[i];
  }
  return sums;
}

void Request::record(const Ints& step) {
  append(sampled, step);
  remember(step);
}

bool Request::chunk_due() const {
  return frames() >= std::max(sent_, audio_.lookahead_frames) + chunk_size_ || all_sampled() ||
         (starved() && frames() > sent_);
}

Frames Request::take_frames() {
  const int64_t first = sent_, most = std::max(sent_, audio_.lookahead_frames) + kLargestChunk;
  sent_ = std::clamp(frames(), sent_, most);
  chunk_size_ = std::min(chunk_size_ + 1, kLargestChunk);
  return {frames_between(first, sent_), frames() > most ? TALKPORT_FINISH_NONE : ending()};
}

Ints Request::frames_between(int64_t first, int64_t end) const {
  Ints codes;
  for (int64_t frame = first; frame < end; ++frame) {
    for (int64_t k = 0; k < codebooks_; ++k) {
      // A model with delays can sample its start and end markers anywhere.
      const int32_t code = sampled[(frame + audio_.code_delays[k]) * codebooks_ + k];
      codes.push_back(std::min(code, audio_.code_counts[k] - 1));
    }
  }
  return codes;
}

Floats Request::word(int64_t index) const {
  index = std::min(index, word_count() - 1);
  return rows_of(prompt.words, width_, index, index + 1);
}

void Request::remember(const Ints& row) {
  append(recent, row);
  recent.erase(recent.begin(), recent.begin() + codebooks_);
}

talkport_finish Request::ending() const {
  if (stopped) {
    const bool unread = text_open_ || next_word() + kClosingWords < word_count();
    return unread ? TALKPORT_FINISH_EARLY_STOP : TALKPORT_FINISH_STOP;
  }
  const double limit =
      max_frames_ ? max_frames_ : std::ceil(prompt.seconds / audio_.frame_seconds());
  if (frames() < std::min<double>(limit, prompt.room)) return TALKPORT_FINISH_NONE;
  if (limit > prompt.room) return TALKPORT_FINISH_CONTEXT;
  return max_frames_ ? TALKPORT_FINISH_MAX_FRAMES : TALKPORT_FINISH_BUDGET;
}

}  // namespace tp
