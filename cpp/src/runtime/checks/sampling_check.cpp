#include "runtime/checks/sampling_check.h"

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

void check_row(const Manifest& manifest, Call& call, int row, const Ints& drawable,
               const Filters& filters, float uniform) {
  const Ints frame = call.get<Ints>("frame", row, manifest.audio.codebooks());
  size_t place = 0;
  for (const std::string& stage : manifest.frame_graphs()) {
    const Array logits = logits_of(call, stage, row);
    const Floats all = logits.floats();
    for (int64_t i = 0; i < logits.shape[0] && place < frame.size(); ++i, ++place) {
      Floats scores = rows_of(all, logits.shape[1], i, i + 1);
      for (size_t code = 0; stage == "talker" && code < scores.size(); ++code) {
        if (code >= drawable.size() || !drawable[code]) scores[code] = -INFINITY;
      }
      if (!could_sample(scores, filters, frame[place], uniform)) {
        throw StageError(stage, {"the ", stage, " samples the wrong codes."});
      }
    }
  }
}

}  // namespace

Array logits_of(Call& call, const std::string& stage, int row) {
  const Array all = call.read(stage + "_logits");
  const size_t size = all.bytes.size() / call.rows().count;
  return {all.dtype,
          {all.shape[1], all.shape[2]},
          all.bytes.substr(size * (row - call.rows().first), size)};
}

void check_sampling(const Manifest& manifest, Talker& talker, const std::vector<int>& rows,
                    const Ints& drawable) {
  const std::vector<Request*> originals = talker.requests;
  for (size_t round = 0; round < std::size(kTrials); ++round) {
    const auto trial = [&](int row) { return kTrials[(round + row) % std::size(kTrials)]; };
    std::map<int, Request> copies;
    for (const int row : rows) {
      talker.requests[row] = &copies.emplace(row, *originals[row]).first->second;
      talker.requests[row]->plan.set_trial(trial(row).first, trial(row).second);
    }
    Call& call = talker.step(rows);
    talker.requests = originals;
    for (const int row : rows)
      check_row(manifest, call, row, drawable, trial(row).first, trial(row).second);
  }
}

}  // namespace tp
