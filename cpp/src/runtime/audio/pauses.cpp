#include "runtime/audio/pauses.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace tp {
namespace {

constexpr double kOnsetSeconds = 0.08, kDecaySeconds = 0.02;  // kept around a segment's sound
constexpr double kHeldSeconds = 1.5;  // after this much silence, it may just be a very quiet voice

bool is_audible(float sample) { return std::abs(sample) > 0.003f; }  // -50 dB

}  // namespace

void Pauses::open_segment(double pause_seconds) { pause_ = pause_seconds, begun_ = spoke_ = false; }

Floats Pauses::take(const Floats& audio, bool last, std::optional<double> next_pause) {
  const int64_t longest = samples(kHeldSeconds);
  Floats heard;
  if (begun_) {
    append(tail_, audio);
  } else {
    append(opening_, audio);
    const int64_t judged = std::min<int64_t>(opening_.size(), longest);
    const auto first = opening_.begin(), sound = std::find_if(first, first + judged, is_audible);
    if (sound == first + judged && !last && judged < longest) return {};
    const int64_t onset = sound == first + judged ? 0 : sound - first;
    const int64_t lead = std::min(onset, samples(kOnsetSeconds));
    heard = fill(samples(pause_) - lead);
    tail_.assign(first + (onset - lead), opening_.end());
    opening_.clear(), begun_ = true;
  }
  const int64_t sounded = tail_.rend() - std::find_if(tail_.rbegin(), tail_.rend(), is_audible);
  const int64_t silent_from = sounded ? sounded : -quiet_;
  int64_t end = tail_.size();
  spoke_ |= sounded > 0;
  if (next_pause && spoke_ && end - silent_from < longest) {
    const int64_t room = samples(*next_pause) - samples(kOnsetSeconds);
    end = std::clamp<int64_t>(silent_from + std::max(room, samples(kDecaySeconds)), 0, end);
  }
  heard.insert(heard.end(), tail_.begin(), tail_.begin() + end);
  tail_.erase(tail_.begin(), tail_.begin() + end);
  quiet_ = end - silent_from;
  return heard;
}

Floats Pauses::finish() { return std::exchange(tail_, {}); }

// What makes the silence since the last sound so long: the model's own, and then zeros.
Floats Pauses::fill(int64_t length) {
  Floats gap = std::exchange(tail_, {});
  gap.resize(std::max<int64_t>(length - quiet_, 0));
  quiet_ += gap.size();
  return gap;
}

int64_t Pauses::samples(double seconds) const { return std::llrint(seconds * rate_); }

}  // namespace tp
