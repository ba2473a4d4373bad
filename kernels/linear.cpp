// A matrix product, with what comes just before it and just after.
#include "matmul.h"

namespace tp::kernels {
namespace {

struct Linear {
  // `before` is a norm's scale, Snake's frequencies and gains, or the number of a stacked matrix.
  enum Input { kX, kWeights, kScales, kBefore, kBias, kResidual };
  enum class Before { kNothing, kNorm, kSwiGLU, kSnake, kPick };

  Before before;
  Storage storage;
  Index inputs, outputs;
  float epsilon;

  void operator()(Call& call) const {
    const Tensor x = call.input(kX), extra = call.input(kBefore);
    const RowReader read = reader(x, extra);
    const Index which = before == Before::kPick ? *extra.as<int64_t>({1}) : 0;
    Shape shape = x.shape;
    shape[-1] = outputs;
    const Output output{call.output<float>(0, shape), outputs,
                        call.input(kBias).as_optional<float>({outputs}),
                        call.input(kResidual).as_optional<float>(shape)};
    Matrices(call.input(kWeights), call.input(kScales), storage, inputs, outputs)
        .multiply(call, {{which, 0, shape.count() / outputs}}, read, output);
  }

  RowReader reader(const Tensor& tensor, const Tensor& extra) const {
    const Index width = before == Before::kSwiGLU ? 2 * inputs : inputs;
    require(tensor.shape[-1] == width, "the input does not fit the matrix");
    const float* x = tensor.as<float>(tensor.shape);
    const float* weights = before == Before::kNorm    ? extra.as<float>({inputs})
                           : before == Before::kSnake ? extra.as<float>({2, inputs})
                                                      : nullptr;
    return [this, x, width, weights, &run = routines()](Index row, float* y) {
      const float* from = x + row * width;
      if (before == Before::kNorm) return run.normalize(from, weights, epsilon, inputs, y);
      if (before == Before::kSwiGLU) return run.swiglu(from, inputs, y);
      if (before == Before::kSnake) return run.snake(from, weights, inputs, y);
      std::copy_n(from, inputs, y);
    };
  }
};

Kernel make_linear(const std::string& name, const Attributes& attributes) {
  using Before = Linear::Before;
  const Before before = has_part(name, "Norm")     ? Before::kNorm
                        : has_part(name, "SwiGLU") ? Before::kSwiGLU
                        : has_part(name, "Snake")  ? Before::kSnake
                        : has_part(name, "Pick")   ? Before::kPick
                                                   : Before::kNothing;
  return Linear{before, Storage(name, attributes), attributes.count("inputs"),
                attributes.count("outputs"),
                before == Before::kNorm ? attributes.real("epsilon") : 0};
}

}  // namespace

Operator linear_operator() {
  return {{{"", "Norm", "SwiGLU", "Snake", "Pick"},
           {"Linear"},
           {"", "Bias"},
           {"", "Residual"},
           {"Int16", "Int8", "Int6", "Int4", "Float"}},
          2,
          {kFloat, kAny, kFloat, kAny, kFloat, kFloat},
          {kFloat},
          make_linear};
}

}  // namespace tp::kernels
