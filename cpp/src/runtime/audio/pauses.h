// Evens out the silence between segments, as runtime/audio/pauses.py does. A model opens and ends
// each with a random amount. Only silence is ever held back.
#pragma once

#include <optional>

#include "formats/arrays.h"

namespace tp {

class Pauses {
 public:
  explicit Pauses(int64_t sample_rate) : rate_(sample_rate) {}

  void open_segment(double pause_seconds);
  // What should be heard of the open segment's next `audio`. `next_pause` is the least that may
  // follow the segment. With none, its end stays whole.
  Floats take(const Floats& audio, bool last, std::optional<double> next_pause);
  Floats finish();  // the last segment's own silence

 private:
  Floats fill(int64_t length);
  int64_t samples(double seconds) const;

  int64_t rate_;
  int64_t quiet_ = 0;  // samples that were given out since the last audible one
  Floats opening_;     // the open segment's, until it has made a sound
  Floats tail_;        // the silence since the last sound that was not given out
  double pause_ = 0;
  bool begun_ = false, spoke_ = false;
};

}  // namespace tp
