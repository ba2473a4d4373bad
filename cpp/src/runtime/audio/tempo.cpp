#include "runtime/audio/tempo.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace tp {
namespace {

// Twice the reach holds a period of any voice down to 62 Hz.
constexpr double kHopSeconds = 0.016, kReachSeconds = 0.008;

}  // namespace

Tempo::Tempo(double speed, int64_t sample_rate)
    : speed_(speed),
      hop_(std::max<int64_t>(std::llrint(kHopSeconds * sample_rate), 1)),
      reach_(std::llrint(kReachSeconds * sample_rate)) {}

Floats Tempo::take(const Floats& audio, bool last) {
  append(input_, audio);
  taken_ += audio.size();
  const int64_t length = std::llrint(taken_ / speed_);
  if (last) input_.resize(input_.size() + 2 * (hop_ + reach_));
  Floats output;
  while (given_ < length) {
    const int64_t due = std::llrint(given_ * speed_), count = std::min(hop_, length - given_);
    if (!last && (count < hop_ || std::max(due + reach_, next_) + hop_ > taken_)) break;
    const int64_t start = best_start(due);
    for (int64_t i = 0; i < count; ++i) {
      const float share = (i + 0.5f) / hop_;
      output.push_back(at(next_)[i] + share * (at(start)[i] - at(next_)[i]));
    }
    given_ += count, next_ = start + hop_;
    const int64_t unneeded = std::max(std::min(next_, due - reach_), dropped_) - dropped_;
    input_.erase(input_.begin(), input_.begin() + unneeded);
    dropped_ += unneeded;
  }
  return output;
}

// The one whose samples differ least from those that would have come next.
int64_t Tempo::best_start(int64_t due) const {
  const auto squared_gap = [](float a, float b) { return (a - b) * (a - b); };
  const auto distance = [&](int64_t start) {
    return std::inner_product(at(start), at(start) + hop_, at(next_), 0.f, std::plus(),
                              squared_gap);
  };
  std::pair<float, int64_t> best{distance(due), due};
  for (int64_t start = std::max(due - reach_, dropped_); start <= due + reach_; ++start) {
    if (const float found = distance(start); found < best.first) best = {found, start};
  }
  return best.second;
}

}  // namespace tp
