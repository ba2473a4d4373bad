#include "runtime/frames.h"

namespace tp {
namespace {

enum Status { kRunning, kStopped, kNotFinite };  // as the talker and the predictor report it

}  // namespace

FrameLoop::FrameLoop(Engine& engine, const Manifest& manifest, const Prompt& prompt,
                     const SamplingPlan& plan)
    : engine_(engine),
      manifest_(manifest),
      prompt_(prompt),
      plan_(plan),
      graphs_(manifest.frame_graphs()),
      width_(manifest.width()),
      codebooks_(manifest.audio.codebooks()) {
  engine.clear("talker", Role::kState);
  const TensorSpec* recent = manifest.graphs.at("talker").find("recent");
  recent_.assign(recent ? recent->shape[1] * codebooks_ : 0, -1);
  for (size_t i = 0; i < prompt.codes.size() / codebooks_; ++i) {
    if (prompt.codes[i * codebooks_] >= 0) remember(rows_of(prompt.codes, codebooks_, i, i + 1));
  }
}

Call& FrameLoop::step() {
  if (sampled_.empty()) return prefill();
  return run(word(prompt_.lead - 1 + steps()), rows_of(sampled_, codebooks_, steps() - 1, steps()),
             true);
}

Call& FrameLoop::rehearse() {
  const Ints recent = recent_;
  const size_t sampled = sampled_.size();
  Call& call = step();
  recent_ = recent, stopped_ = false, --position_;
  sampled_.resize(sampled);
  return call;
}

bool FrameLoop::text_left() const {
  constexpr int64_t kClosingTokens = 2;  // the text's end, and then padding
  return prompt_.lead - 1 + steps() + kClosingTokens < int64_t(prompt_.words.size()) / width_;
}

Ints FrameLoop::frames_from(int64_t first) const {
  const AudioFormat& audio = manifest_.audio;
  Ints codes;
  for (int64_t frame = first; frame < frames(); ++frame) {
    for (int64_t k = 0; k < codebooks_; ++k) {
      // A model with delays can sample its start and end markers anywhere.
      const int32_t code = sampled_[(frame + audio.code_delays[k]) * codebooks_ + k];
      codes.push_back(std::min(code, audio.code_counts[k] - 1));
    }
  }
  return codes;
}

// Reads the prompt in pieces. The last piece is also the first step.
Call& FrameLoop::prefill() {
  const int64_t tokens = prompt_.embeds.size() / width_, first_word = tokens - prompt_.lead;
  for (;;) {
    const int64_t start = position_, end = std::min(start + manifest_.limits.max_prefill, tokens);
    Floats embeds = rows_of(prompt_.embeds, width_, start, end);
    for (int64_t token = std::max(start, first_word); token < end; ++token) {
      const Floats added = word(token - first_word);
      for (int64_t i = 0; i < width_; ++i) embeds[(token - start) * width_ + i] += added[i];
    }
    Call& call = run(embeds, rows_of(prompt_.codes, codebooks_, start, end), end == tokens);
    if (end == tokens) return call;
    --position_;  // a talker may take a call's last token for audio, so it is read again
  }
}

Call& FrameLoop::run(const Floats& embeds, const Ints& codes, bool sample) {
  const int64_t length = embeds.size() / width_;
  const Names graphs = sample ? graphs_ : Names{"talker"};
  Call& call = engine_.bind(graphs, length, position_ + length);
  call.put("embeds", embeds);
  call.put("codes", codes);
  call.put("position", Ints{static_cast<int32_t>(position_)});
  call.put("shift", Floats{});  // zeros: only pictures move a position from its slot
  call.put("active", Ints{sample});
  call.put("step", Ints{static_cast<int32_t>(steps())});
  call.put("recent", recent_);
  plan_.put(call, steps());
  call.run();
  position_ += length;
  for (const std::string& graph : graphs) {
    const int32_t status = call.ints(graph + "_status", 1)[0];
    if (status == kNotFinite) {
      // Masked or not, a NaN left in the cache would poison the next request.
      engine_.clear(graph, Role::kCache);
      throw not_finite(graph, steps());
    }
    stopped_ = sample && status == kStopped;
    if (stopped_) return call;
  }
  if (sample) {
    const Ints frame = call.ints("frame", codebooks_);
    append(sampled_, frame);
    remember(frame);
  }
  return call;
}

Floats FrameLoop::word(int64_t index) const {
  index = std::min<int64_t>(index, prompt_.words.size() / width_ - 1);
  return rows_of(prompt_.words, width_, index, index + 1);
}

void FrameLoop::remember(const Ints& row) {
  append(recent_, row);
  recent_.erase(recent_.begin(), recent_.begin() + codebooks_);
}

StageError not_finite(const std::string& stage, int64_t frame) {
  return StageError(stage,
                    {"The ", stage, " produced NaN or infinity at frame ", frame,
                     ". `talkport verify` finds damaged files and activations that overflow."});
}

}  // namespace tp
