// A streaming causal convolution over [batch, time, channels], with the Snake before it.
#include <optional>

#include "winograd.h"

namespace tp::kernels {
namespace {

struct Convolution {
  enum Input { kX, kWeights, kBias, kTail, kSteps, kSnake, kInside, kScales };

  Index frame_steps;  // for Winograd's method, or else 0
  // For quantised weights, which are a matrix over the inputs of all the taps.
  std::optional<Storage> storage;
  Index matrix_taps;

  void operator()(Call& call) const {
    const Tensor signal = call.input(kX), weights = call.input(kWeights), bias = call.input(kBias);
    const Index batch = signal.shape[0], length = signal.shape[1], channels = signal.shape[2];
    const Index outputs = bias.shape[0], panels = divide_up(outputs, kPanel);
    const Index taps = frame_steps ? kWinogradTaps : storage ? matrix_taps : weights.shape[1];
    const Index tail = call.input(kTail).shape[3];
    require(channels > 0 && taps > 1 && tail > 0 && tail % (taps - 1) == 0,
            "a convolution's tail does not fit its taps");
    const Index dilation = tail / (taps - 1);
    const Shape tail_shape{batch, channels, 1, tail};
    const float* x = signal.as<float>({batch, length, channels});
    const float* old_tails = call.input(kTail).as<float>(tail_shape);
    const int32_t* steps = call.input(kSteps).as<int32_t>({batch});
    const float* snake = call.input(kSnake).as_optional<float>({2, channels});
    const float* inside = call.input(kInside).as_optional<float>({batch, length});
    for (Index b = 0; b < batch; ++b) {
      require(0 <= steps[b] && steps[b] <= length, "a row has more steps than the call");
    }

    // Tails are stored [channels, time], as on every target. This copy is [time, channels].
    thread_local Scratch<float> tail_memory;
    float* tails = tail_memory.reserve(tail_shape.count());
    for (Index b = 0; b < batch; ++b) {
      transpose(old_tails + b * channels * tail, channels, tail, tails + b * channels * tail);
    }
    const Routines& run = routines();
    const RowReader read = [&](Index row, float* y) {
      const Index b = row / (tail + length), step = row % (tail + length) - tail;
      if (step < 0) {
        std::copy_n(tails + (b * tail + tail + step) * channels, channels, y);
      } else if (inside && inside[b * length + step] == 0) {
        std::fill_n(y, channels, 0.0f);
      } else if (snake) {
        run.snake(x + (b * length + step) * channels, snake, channels, y);
      } else {
        std::copy_n(x + (b * length + step) * channels, channels, y);
      }
    };
    const Output output{call.output<float>(0, {batch, length, outputs}), outputs,
                        bias.as<float>({outputs})};
    if (frame_steps) {
      const float* at_points = weights.as<float>({kPoints, panels, channels, kPanel});
      convolve(call, {panels, channels, dilation, frame_steps, at_points}, batch, length, read,
               output);
    } else if (storage) {
      const RowReader read_taps = [&](Index row, float* y) {
        const Index first = row / length * (tail + length) + row % length;
        for (Index tap = 0; tap < taps; ++tap) read(first + tap * dilation, y + tap * channels);
      };
      Matrices(weights, call.input(kScales), *storage, taps * channels, outputs)
          .multiply(call, {{0, 0, batch * length}}, read_taps, output);
    } else {
      const FloatMatrix matrix{taps, channels, weights.as<float>({panels, taps, channels, kPanel})};
      convolve(call, matrix, batch, length, dilation, read, output);
    }

    float* next_tails = call.output<float>(1, tail_shape);
    call.parallel(batch, [&](Index b) {
      thread_local Scratch<float> memory;
      float* rows = memory.reserve(tail * channels);
      for (Index i = 0; i < tail; ++i)
        read(b * (tail + length) + steps[b] + i, rows + i * channels);
      transpose(rows, tail, channels, next_tails + b * channels * tail);
    });
  }

  static void transpose(const float* from, Index rows, Index columns, float* to) {
    constexpr Index kSide = 16;  // of the squares that it works through, which stay in the cache
    for (Index top = 0; top < rows; top += kSide) {
      for (Index column = 0; column < columns; ++column) {
        for (Index row = top; row < std::min(top + kSide, rows); ++row) {
          to[column * rows + row] = from[row * columns + column];
        }
      }
    }
  }
};

}  // namespace

Operator convolution_operator() {
  return {{{"", "Snake"}, {"", "Masked"}, {"", "Winograd", "Int16"}, {"Conv"}},
          5,
          {kFloat, kAny, kFloat, kFloat, kInt32, kFloat, kFloat, kFloat},
          {kFloat, kFloat},
          [](const std::string& name, const Attributes& attributes) -> Kernel {
            if (has_part(name, "Int16")) {
              return Convolution{0, Storage(name, attributes), attributes.count("taps")};
            }
            const bool winograd = has_part(name, "Winograd");
            return Convolution{winograd ? attributes.count("frame_steps") : 0, std::nullopt, 0};
          }};
}

}  // namespace tp::kernels
