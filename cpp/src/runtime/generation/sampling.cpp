#include "runtime/generation/sampling.h"

#include <algorithm>

namespace tp {
namespace {

constexpr double kColdest = 1e-5;  // below this, a temperature is an arg-max
constexpr uint64_t kUniformsPerStep = 256;

// The output at `index`, counted from 0, of the SplitMix64 generator started at `seed`.
uint64_t splitmix64(uint64_t seed, uint64_t index) {
  uint64_t z = seed + (index + 1) * 0x9E3779B97F4A7C15;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9;
  z = (z ^ z >> 27) * 0x94D049BB133111EB;
  return z ^ z >> 31;
}

double option(const std::string& name, double given, bool valid, const std::string& wanted,
              double fallback) {
  if (given == TALKPORT_DEFAULT) return fallback;
  if (!valid) throw input_error({name, " is ", given, ", but it must be ", wanted, "."});
  return given;
}

Filters chosen(const std::string& prefix, const Filters& given, const Filters& fallback,
               int64_t max_top_k) {
  const auto [temperature, top_k, top_p] = given;
  return {option(prefix + "temperature", temperature, temperature >= 0 && temperature <= 100,
                 "from 0 to 100", fallback.temperature),
          static_cast<int64_t>(option(prefix + "top_k", top_k, top_k >= 0 && top_k <= max_top_k,
                                      join({"at most ", max_top_k, ", or 0 for no limit"}),
                                      fallback.top_k)),
          option(prefix + "top_p", top_p, top_p > 0 && top_p <= 1, "above 0 and at most 1",
                 fallback.top_p)};
}

bool any_given(const Filters& given) {
  return given.temperature != TALKPORT_DEFAULT || given.top_k != TALKPORT_DEFAULT ||
         given.top_p != TALKPORT_DEFAULT;
}

}  // namespace

SamplingPlan::SamplingPlan(const talkport_speak_options& options, const Manifest& manifest,
                           const Warn& warn)
    : seed_(options.seed), codebooks_(manifest.audio.codebooks()) {
  const SamplingDefaults& defaults = manifest.sampling;
  const bool has_predictor = manifest.graphs.count("predictor");
  const int64_t max_top_k = manifest.limits.max_top_k;
  const Filters for_talker{options.temperature, options.top_k, options.top_p};
  const Filters for_predictor{options.predictor_temperature, options.predictor_top_k,
                              options.predictor_top_p};
  const Filters talker = chosen("", for_talker, defaults.talker, max_top_k);
  const double penalty = options.repetition_penalty;
  talker_codes_ = has_predictor ? 1 : codebooks_;
  talker_ = stage(talker, options.greedy);
  predictor_ =
      stage(chosen("predictor_", for_predictor, defaults.predictor.value_or(talker), max_top_k),
            options.greedy);
  penalty_ =
      static_cast<float>(option("repetition_penalty", penalty, penalty >= 0.01 && penalty <= 100,
                                "from 0.01 to 100", defaults.repetition_penalty));

  if (!has_predictor && any_given(for_predictor)) {
    warn("This model has no predictor, so the predictor_ options are ignored.");
  }
  if (penalty != TALKPORT_DEFAULT && penalty != 1 &&
      !manifest.graphs.at("talker").find("penalty")) {
    warn("This model has no use for repetition_penalty, so that is ignored.");
  }
  if (options.greedy && (any_given(for_talker) || any_given(for_predictor))) {
    warn("Greedy decoding ignores temperature, top_k and top_p.");
  } else if (options.temperature >= 0 && options.temperature < kColdest) {
    warn(
        "A temperature of 0 is greedy decoding, which often sinks into silence. "
        "For repeatable speech, set a seed instead.");
  }
}

SamplingPlan::Stage SamplingPlan::stage(const Filters& filters, bool greedy) {
  if (greedy || filters.temperature < kColdest) return {{1, 1, 1}, true};
  // A top_p that rounds to zero as a float would keep no code at all.
  return {{static_cast<float>(filters.temperature), static_cast<float>(filters.top_k),
           static_cast<float>(std::max(filters.top_p, 1e-9))},
          false};
}

float SamplingPlan::uniform(int64_t step, int64_t code) const {
  return (splitmix64(splitmix64(seed_, 0), step * kUniformsPerStep + code) >> 40) * 0x1p-24f;
}

void SamplingPlan::set_trial(const Filters& filters, float number) {
  talker_ = predictor_ = stage(filters, false);
  penalty_ = 1, trial_ = number;
}

SamplingPlan SamplingPlan::for_segment(int64_t number, int64_t attempt) const {
  SamplingPlan plan = *this;
  if (number || attempt) plan.seed_ = splitmix64(seed_, (number << 8) + attempt);
  return plan;
}

void SamplingPlan::put(Call& call, int row, int64_t step) const {
  Floats first, redraw;
  Ints taken;
  for (int64_t k = 0; k < codebooks_; ++k) {
    // An arg-max takes the first of several equal best codes, and keeps it even if it repeats.
    const bool arg_max = (k < talker_codes_ ? talker_ : predictor_).arg_max;
    const size_t index = step * codebooks_ + k;
    first.push_back(arg_max ? 0 : trial_.value_or(uniform(step, k)));
    redraw.push_back(arg_max || trial_ ? -1 : uniform(step, codebooks_ + k));
    taken.push_back(index < forced.size() ? forced[index] : -1);
  }
  call.put("uniform", row, first);
  call.put("redraw", row, redraw);
  call.put("forced", row, taken);
  call.put("talker_filters", row, talker_.filters);
  call.put("predictor_filters", row, predictor_.filters);
  call.put("penalty", row, Floats{penalty_});
}

}  // namespace tp
