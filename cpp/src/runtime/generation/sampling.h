// The per-request inputs that the graphs sample their codes with; see docs/formats.md.
#pragma once

#include "engines/engine.h"

namespace tp {

class SamplingPlan {
 public:
  // Refuses an option that is out of range, and warns of one that has no effect.
  SamplingPlan(const talkport_speak_options& options, const Manifest& manifest, const Warn& warn);

  // With a seed of its own. The first attempt at the first segment has the caller's.
  SamplingPlan for_segment(int64_t number, int64_t attempt) const;
  // Sets a row of a call's inputs for that step.
  void put(Call& call, int row, int64_t step) const;

  // Plain sampling under `filters` and one number in every stage: no penalty, and no redraw.
  void set_trial(const Filters& filters, float number);

  Ints forced;  // [steps][codebooks]: codes to take in place of the first steps' own

 private:
  struct Stage {
    Floats filters;  // temperature, top-k, top-p
    bool arg_max;
  };

  static Stage stage(const Filters& filters, bool greedy);
  float uniform(int64_t step, int64_t code) const;

  uint64_t seed_;
  int64_t codebooks_, talker_codes_;
  Stage talker_, predictor_;
  float penalty_;
  std::optional<float> trial_;
};

}  // namespace tp
