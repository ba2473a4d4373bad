// Samples a code for each row: temperature, top-k, top-p, then a cumulative sum in index order.
#include <cmath>

#include "operator.h"

namespace tp::kernels {
namespace {

struct Sample {
  enum Input { kLogits, kFilters, kUniform };
  struct Filters {
    float temperature, top_k, top_p;
  };

  bool late_temperature;  // the filters look at the logits as they are
  Index max_top_k;

  void operator()(Call& call) const {
    const Tensor input = call.input(kLogits);
    const Index batch = input.shape[0], vocabulary = input.shape[1];
    require(vocabulary > 0, "there are no logits");
    const float* logits = input.as<float>({batch, vocabulary});
    const float* filters = call.input(kFilters).as<float>({batch, 3});
    const float* uniform = call.input(kUniform).as<float>({batch, 1});
    int32_t* codes = call.output<int32_t>(0, {batch, 1});
    call.parallel(batch, [&](Index b) {
      const float* own = filters + 3 * b;
      codes[b] = sample(logits + b * vocabulary, vocabulary, {own[0], own[1], own[2]}, uniform[b]);
    });
  }

  int32_t sample(const float* logits, Index size, const Filters& filters, float uniform) const {
    thread_local Scratch<float> memory;
    float* weights = memory.reserve(3 * size);
    float* ranked = late_temperature ? weights + size : weights;
    float total = routines().exponentiate(logits, filters.temperature, size, weights);
    // A NaN cannot be sorted. The stage's status reports it, and any valid code will do.
    if (std::isnan(total)) return 0;
    if (late_temperature) total = routines().exponentiate(logits, 1, size, ranked);
    const float least = lightest_kept(ranked, size, total, filters, weights + 2 * size);

    float kept = 0, passed = 0;
    for (Index code = 0; code < size; ++code) {
      if (ranked[code] >= least) kept += weights[code];
    }
    for (Index code = 0; code < size; ++code) {
      if (ranked[code] >= least && (passed += weights[code]) > uniform * kept) return code;
    }
    return 0;
  }

  float lightest_kept(const float* weights, Index size, float total, const Filters& filters,
                      float* top) const {
    const bool no_top_k = filters.top_k == 0;
    Index count = std::min(size, max_top_k);
    const bool complete = count == size;
    if (filters.top_k > 0 && filters.top_k < count) count = std::ceil(filters.top_k);
    std::partial_sort_copy(weights, weights + size, top, top + count, std::greater<>());

    if (!late_temperature && (complete || !no_top_k)) {
      total = 0;
      for (Index i = 0; i < count; ++i) total += top[i];
    }
    // Ordinarily top-p keeps the code that crosses it. With a late temperature it does not.
    const float limit = filters.top_p * total;
    float lightest = 1, sum = 0;
    bool kept = false;
    for (Index i = 0; i < count; ++i) {
      sum += top[i];
      kept = late_temperature ? sum <= limit || filters.top_p >= 1 : sum - top[i] < limit;
      if (kept) lightest = top[i];
    }
    // A nucleus that reaches past the sorted codes takes in all the others.
    return kept && no_top_k && !complete ? 0 : lightest;
  }
};

}  // namespace

Operator sample_operator() {
  return {{{"", "LateTemperature"}, {"Sample"}},
          3,
          {kFloat, kFloat, kFloat},
          {kInt32},
          [](const std::string& name, const Attributes& attributes) -> Kernel {
            return Sample{has_part(name, "LateTemperature"), attributes.count("max_top_k")};
          }};
}

}  // namespace tp::kernels
