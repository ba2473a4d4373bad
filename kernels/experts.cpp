// A mixture of SwiGLU experts. Each expert is read once, for all the tokens that chose it.
#include <cmath>
#include <numeric>

#include "matmul.h"

namespace tp::kernels {
namespace {

struct Experts {
  enum Input { kX, kRouterLogits, kGateUp, kDown, kGateUpScales, kDownScales };
  struct Choice {
    Index token, expert;
    float share;
  };

  Storage storage;
  Index per_token;
  Index padded, inner;  // the widths as they are stored, in whole blocks

  void operator()(Call& call) const {
    const Tensor input = call.input(kX);
    const Index batch = input.shape[0], length = input.shape[1], width = input.shape[2];
    const Index experts = call.input(kDown).shape[0];
    require(per_token <= experts && width <= padded, "the experts have the wrong sizes");
    const Matrices gate_up(call.input(kGateUp), call.input(kGateUpScales), storage, padded,
                           2 * inner);
    const Matrices down(call.input(kDown), call.input(kDownScales), storage, inner, padded);
    const float* x = input.as<float>({batch, length, width});
    const float* logits = call.input(kRouterLogits).as<float>({batch, length, experts});
    const std::vector<Choice> choices = route(logits, batch * length, experts);
    const std::vector<Product> products = by_expert(choices);

    thread_local Scratch<float> inner_memory, outer_memory;
    float* gates_and_ups = inner_memory.reserve(choices.size() * 2 * inner);
    float* results = outer_memory.reserve(choices.size() * padded);
    const RowReader read_token = [&](Index row, float* y) {
      std::fill(std::copy_n(x + choices[row].token * width, width, y), y + padded, 0.0f);
    };
    const RowReader read_swiglu = [&](Index row, float* y) {
      routines().swiglu(gates_and_ups + row * 2 * inner, inner, y);
    };
    gate_up.multiply(call, products, read_token, {gates_and_ups, 2 * inner});
    down.multiply(call, products, read_swiglu, {results, padded});

    float* y = call.output<float>(0, input.shape);
    std::fill_n(y, input.shape.count(), 0.0f);
    for (const Choice& choice : choices) {
      for (Index i = 0; i < width; ++i) y[choice.token * width + i] += choice.share * results[i];
      results += padded;
    }
  }

  // Every token's best experts, in the order of the experts.
  std::vector<Choice> route(const float* logits, Index tokens, Index experts) const {
    std::vector<Choice> choices;
    std::vector<Index> order(experts);
    std::vector<float> shares(per_token);
    for (Index token = 0; token < tokens; ++token, logits += experts) {
      // A NaN counts as the best, so that it reaches the output.
      const auto rank = [&](Index e) {
        return std::pair(std::isnan(logits[e]) ? -INFINITY : -logits[e], e);
      };
      std::iota(order.begin(), order.end(), 0);
      std::partial_sort(order.begin(), order.begin() + per_token, order.end(),
                        [&](Index a, Index b) { return rank(a) < rank(b); });
      for (Index i = 0; i < per_token; ++i) shares[i] = logits[order[i]];
      const float total = routines().exponentiate(shares.data(), 1, per_token, shares.data());
      for (Index i = 0; i < per_token; ++i) choices.push_back({token, order[i], shares[i] / total});
    }
    std::stable_sort(choices.begin(), choices.end(),
                     [](const Choice& a, const Choice& b) { return a.expert < b.expert; });
    return choices;
  }

  static std::vector<Product> by_expert(const std::vector<Choice>& choices) {
    std::vector<Product> found;
    for (Index row = 0; row < static_cast<Index>(choices.size()); ++row) {
      if (row == 0 || choices[row].expert != choices[row - 1].expert) {
        found.push_back({choices[row].expert, row, 0});
      }
      ++found.back().rows;
    }
    return found;
  }
};

}  // namespace

Operator experts_operator() {
  return {{{"Experts"}, {"Int8", "Int6", "Int4", "Float"}},
          4,
          {kFloat, kFloat, kAny, kAny, kFloat, kFloat},
          {kFloat},
          [](const std::string& name, const Attributes& attributes) -> Kernel {
            return Experts{Storage(name, attributes), attributes.count("per_token"),
                           attributes.count("outer"), attributes.count("inner")};
          }};
}

}  // namespace tp::kernels
