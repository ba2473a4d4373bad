// One prompt on its way to frames of codes, with all of its progress. Once the scheduler has it,
// it is touched only in a turn on its model.
#pragma once

#include <atomic>
#include <chrono>
#include <exception>

#include "runtime/generation/sampling.h"
#include "runtime/prompt.h"

namespace tp {

// Frames. Longer chunks would delay audio for little gain in speed.
constexpr int64_t kLargestChunk = 8;

// Whom a stream's requests are for.
class Listener {
 public:
  void deliver(double seconds);
  double delivered() const { return delivered_; }
  // How long a player would go on if nothing more came.
  double buffered() const;

  std::atomic<bool> gone{false};  // any thread may set this, and the requests are then dropped
  bool patient = false;           // it hears nothing before a segment is whole

 private:
  double delivered_ = 0;
  std::chrono::steady_clock::time_point dry_at_;
};

struct Frames {
  Ints codes;              // [frames][codebooks], as the codec takes them
  talkport_finish reason;  // with the last of them
};

class Request {
 public:
  // With `text_open`, the prompt has only the start of the text, and `add_text` brings the rest.
  Request(const Manifest& manifest, Prompt given, SamplingPlan sampling, int64_t max_frames = 0,
          bool text_open = false);

  void add_text(const Floats& words, double seconds, bool last);
  bool wants_text() const;  // more is to come, and the context has room to speak it
  bool starved() const { return text_open_ && next_word() >= word_count(); }

  // The talker's input for these tokens of the prompt, and for the next step.
  Floats embeds(int64_t start, int64_t end) const;
  Floats next_embed() const { return word(next_word()); }
  void record(const Ints& step);

  int64_t tokens() const { return prompt.codes.size() / codebooks_; }
  int64_t steps() const { return sampled.size() / codebooks_; }
  int64_t frames() const { return steps() - audio_.lead_steps(); }  // negative at first
  bool prefilled() const { return position >= tokens(); }
  bool all_sampled() const { return failure || ending(); }

  // Chunks grow a frame at a time, because doubling would starve a player.
  bool chunk_due() const;
  Frames take_frames();
  Ints frames_between(int64_t first, int64_t end) const;

  Prompt prompt;
  SamplingPlan plan;
  std::shared_ptr<Listener> listener;
  bool ahead = false;    // of its turn, so that it can wait
  int64_t position = 0;  // KV slots filled
  Ints sampled;          // [steps][codebooks]
  Ints recent;           // the latest rows of codes, the prompt's included, after rows of -1
  bool stopped = false;  // the model sampled its end token
  std::exception_ptr failure;

 private:
  int64_t next_word() const { return prompt.lead - 1 + steps(); }
  int64_t word_count() const { return prompt.words.size() / width_; }
  Floats word(int64_t index) const;
  void remember(const Ints& row);
  talkport_finish ending() const;

  const AudioFormat& audio_;
  int64_t width_, codebooks_, max_frames_;
  bool text_open_;
  Floats closing_;  // the words that end an open text
  int64_t sent_ = 0, chunk_size_ = 1;
};

}  // namespace tp
