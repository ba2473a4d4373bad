// The frame loop: the talker and any predictor, for one request.
#pragma once

#include <algorithm>

#include "runtime/prompt.h"
#include "runtime/sampling.h"

namespace tp {

class FrameLoop {
 public:
  // It takes over the talker's state. The arguments must outlive it.
  FrameLoop(Engine& engine, const Manifest& manifest, const Prompt& prompt,
            const SamplingPlan& plan);

  // Samples once more, unless the model stops instead. The first step reads the prompt too.
  Call& step();
  // A later step, which the next one takes again.
  Call& rehearse();

  bool stopped() const { return stopped_; }
  bool text_left() const;                           // that the talker has yet to read
  const Ints& sampled() const { return sampled_; }  // [steps][codebooks]
  int64_t steps() const { return sampled_.size() / codebooks_; }
  int64_t frames() const { return steps() - manifest_.audio.lead_steps(); }  // negative at first
  // The complete frames from `first` on, as the codec takes them.
  Ints frames_from(int64_t first) const;

 private:
  Call& prefill();
  Call& run(const Floats& embeds, const Ints& codes, bool sample);
  Floats word(int64_t index) const;
  void remember(const Ints& row);

  Engine& engine_;
  const Manifest& manifest_;
  const Prompt& prompt_;
  const SamplingPlan& plan_;
  const Names graphs_;
  const int64_t width_, codebooks_;
  int64_t position_ = 0;  // cache slots filled
  Ints sampled_;
  Ints recent_;  // the latest rows of codes, the prompt's included, after rows of -1
  bool stopped_ = false;
};

StageError not_finite(const std::string& stage, int64_t frame);

// Rows `first` up to `last` of a matrix, as far as it has them.
template <class Vector>
Vector rows_of(const Vector& matrix, size_t width, size_t first, size_t last) {
  const auto at = [&](size_t row) {
    return matrix.begin() + std::min(row, matrix.size() / width) * width;
  };
  return Vector(at(first), at(last));
}

}  // namespace tp
