#include "runtime/sampling_check.h"

#include <cmath>
#include <numeric>

namespace tp {
namespace {

// As in runtime/checks/sampling.py.
constexpr Filters kHot{100, 8, 1}, kWarm{2, 8, 1}, kNucleus{1, 0, 0.7};
constexpr std::pair<Filters, float> kTrials[] = {
    {kHot, 0.3f}, {kHot, 0.7f}, {kWarm, 0.4f}, {kNucleus, 0.02f}, {kNucleus, 0.98f}};
constexpr double kRounding = 1e-4;

bool could_sample(const Floats& logits, const Filters& filters, size_t code, double uniform) {
  const double peak = *std::max_element(logits.begin(), logits.end());
  std::vector<double> weights;
  for (const float logit : logits)
    weights.push_back(std::exp((logit - peak) / filters.temperature));
  std::vector<double> best = weights;
  std::sort(best.rbegin(), best.rend());
  const int64_t size = best.size();
  int64_t fewest = filters.top_k, most = filters.top_k;
  if (!filters.top_k) {
    // Fish drops the code that crosses top-p, and rounding may change which one that is.
    double left = filters.top_p * std::accumulate(best.begin(), best.end(), 0.0);
    while (left > 0 && most < size) left -= best[most++];
    fewest = most - 2, ++most;
  }
  for (int64_t count = fewest; count <= most && code < weights.size(); ++count) {
    const double lightest = best[std::clamp<int64_t>(count, 1, size) - 1];
    double before = 0, total = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (i == code) before = total;
      if (weights[i] >= lightest) total += weights[i];
    }
    if (weights[code] >= lightest && before / total - kRounding <= uniform &&
        uniform <= (before + weights[code]) / total + kRounding) {
      return true;
    }
  }
  return false;
}

}  // namespace

void check_sampling(const Manifest& manifest, FrameLoop& loop, SamplingPlan& plan,
                    const Ints& drawable) {
  for (const auto& [filters, uniform] : kTrials) {
    plan.set_trial(filters, uniform);
    Call& call = loop.rehearse();
    const Ints frame = call.ints("frame", manifest.audio.codebooks());
    size_t place = 0;
    for (const std::string& stage : manifest.frame_graphs()) {
      const Array logits = call.read(stage + "_logits");
      const Floats all = logits.floats();
      for (int64_t i = 0; i < logits.shape[1] && place < frame.size(); ++i, ++place) {
        Floats scores = rows_of(all, logits.shape[2], i, i + 1);
        for (size_t code = 0; stage == "talker" && code < scores.size(); ++code) {
          if (code >= drawable.size() || !drawable[code]) scores[code] = -INFINITY;
        }
        if (!could_sample(scores, filters, frame[place], uniform)) {
          throw StageError(stage, {"the ", stage, " samples the wrong codes."});
        }
      }
    }
  }
}

}  // namespace tp
