// Changes the speed of speech and keeps its pitch, piece by piece, by WSOLA: each hop of the output
// fades into the stretch of input, near where it is due, that best continues the wave.
#pragma once

#include "formats/arrays.h"

namespace tp {

// For one stretch of speech. Its length comes out as the original's over `speed`.
class Tempo {
 public:
  Tempo(double speed, int64_t sample_rate);

  Floats take(const Floats& audio, bool last);

 private:
  int64_t best_start(int64_t due) const;
  const float* at(int64_t sample) const { return input_.data() + (sample - dropped_); }

  double speed_;
  int64_t hop_, reach_;  // samples
  Floats input_;         // but for the first that were `dropped_`
  int64_t dropped_ = 0, taken_ = 0, given_ = 0;
  int64_t next_ = 0;  // where the input goes on after what was given
};

}  // namespace tp
