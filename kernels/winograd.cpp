#include "winograd.h"

#include <cmath>

namespace tp::kernels {
namespace {

constexpr Index kOutputs = kPoints - kWinogradTaps + 1;
// As in exporter/kernels/winograd.py, which evaluates the weights there. The last is infinity.
constexpr double kFinitePoints[kPoints - 1] = {0, 0.4, -0.4, 0.8, -0.8, 1.25, -1.25, 2.5, -2.5};
constexpr Index kFewestTasks = 8;

struct Transforms {
  float into[kPoints][kPoints], out_of[kOutputs][kPoints];

  Transforms() {
    for (Index p = 0; p < kPoints; ++p) {
      const bool finite = p < kPoints - 1;
      // The polynomial that is 0 at every other point, and 1 at this one.
      double terms[kPoints] = {1};
      for (Index other = 0; other < kPoints - 1; ++other) {
        if (other == p) continue;
        const double root = kFinitePoints[other], divisor = finite ? kFinitePoints[p] - root : 1;
        for (Index i = kPoints - 1; i >= 0; --i) {
          terms[i] = ((i ? terms[i - 1] : 0) - root * terms[i]) / divisor;
        }
      }
      std::copy_n(terms, kPoints, into[p]);
      for (Index i = 0; i < kOutputs; ++i) {
        out_of[i][p] = finite ? std::pow(kFinitePoints[p], i) : i == kOutputs - 1;
      }
    }
  }
};

// Its outputs are `dilation` steps apart. Those from `frame_end` on are not wanted.
struct Tile {
  Index start, frame_end;
};

std::vector<Tile> cut_tiles(Index length, Index frame_steps, Index dilation) {
  std::vector<Tile> tiles;
  for (Index end = frame_steps; end <= length; end += frame_steps) {
    for (Index group = end - frame_steps; group < end; group += kOutputs * dilation) {
      for (Index start = group; start < std::min(group + dilation, end); ++start) {
        tiles.push_back({start, end});
      }
    }
  }
  return tiles;
}

// Some of one signal's tiles, which one thread takes through all three steps while they are cached.
struct Block {
  const WinogradKernel& kernel;
  const Tile* tiles;
  Index count;

  static const Transforms& transforms() {
    static const Transforms once;
    return once;
  }

  // To `points` [kPoints, count, stride]. `first_row` is the signal's, as `read` counts them.
  void evaluate(const RowReader& read, Index first_row, float* points) const {
    const Index stride = row_stride(kernel.inputs), tail = (kWinogradTaps - 1) * kernel.dilation;
    const Tile& last = tiles[count - 1];
    const Index first = tiles[0].start;
    const Index end = std::min(last.start + (kOutputs - 1) * kernel.dilation + 1, last.frame_end);
    thread_local Scratch<float> memory;
    float* const zeros = memory.reserve((1 + end - first + tail) * stride);
    float* const rows = std::fill_n(zeros, stride, 0.0f);
    for (Index i = first; i < end + tail; ++i) read(first_row + i, rows + (i - first) * stride);
    for (Index t = 0; t < count; ++t) {
      const float* from[kPoints];
      float* to[kPoints];
      for (Index p = 0, step = tiles[t].start; p < kPoints; ++p, step += kernel.dilation) {
        from[p] = step < tiles[t].frame_end + tail ? rows + (step - first) * stride : zeros;
        to[p] = points + (p * count + t) * stride;
      }
      routines().combine(transforms().into, kPoints, from, nullptr, kernel.inputs, to);
    }
  }

  void multiply_and_interpolate(const float* points, Span panels, const Output& output) const {
    const Routines& run = routines();
    const Index width = (panels.end - panels.first) * kPanel, stride = row_stride(kernel.inputs);
    thread_local Scratch<float> memory;
    float* products = memory.reserve(kPoints * count * width);
    Windows windows{count, 0, {}};
    for (Index p = 0; p < kPoints; ++p) {
      for (Index t = 0; t < count; ++t) windows.starts[t] = points + (p * count + t) * stride;
      const Index skipped = (p * kernel.panels + panels.first) * kernel.inputs * kPanel;
      run.convolve({1, kernel.inputs, kernel.weights + skipped}, windows, {0, width / kPanel},
                   {products + p * count * width, width});
    }
    const Index column = panels.first * kPanel;
    for (Index t = 0; t < count; ++t) {
      const float* from[kPoints];
      for (Index p = 0; p < kPoints; ++p) from[p] = products + (p * count + t) * width;
      float* to[kOutputs];
      Index wanted = 0;
      for (Index step = tiles[t].start; wanted < kOutputs && step < tiles[t].frame_end;
           step += kernel.dilation) {
        to[wanted++] = output.y + step * output.width + column;
      }
      run.combine(transforms().out_of, wanted, from, output.bias + column,
                  std::min(width, output.width - column), to);
    }
  }
};

}  // namespace

void convolve(Call& call, const WinogradKernel& kernel, Index batch, Index length,
              const RowReader& read, const Output& output) {
  require(length % kernel.frame_steps == 0, "a signal is not of whole frames");
  if (batch == 0 || length == 0) return;
  const std::vector<Tile> tiles = cut_tiles(length, kernel.frame_steps, kernel.dilation);
  // Narrow blocks stay in the cache whole. Wide ones cannot, and had better reread fewer weights.
  const Index count = tiles.size();
  const Index size = Windows::kMost / (kernel.inputs <= 192 ? 3 : kernel.inputs <= 384 ? 2 : 1);
  const Index signal_blocks = divide_up(count, size), blocks = batch * signal_blocks;
  const Index task_panels =
      kWidestTile * divide_up(kernel.panels, kWidestTile * divide_up(kFewestTasks, blocks));
  const Index tasks = divide_up(kernel.panels, task_panels);
  const Index signal_rows = length + (kWinogradTaps - 1) * kernel.dilation;

  const uint64_t first_id = Held::new_ids(blocks);
  call.parallel(blocks * tasks, [&](Index task) {
    const Index signal = task / tasks / signal_blocks, first = task / tasks % signal_blocks * size;
    const Block block{kernel, &tiles[first], std::min(size, count - first)};
    thread_local Scratch<float> memory;
    thread_local Held held;
    float* points = memory.reserve(kPoints * block.count * row_stride(kernel.inputs));
    if (held.changes_to(first_id + task / tasks))
      block.evaluate(read, signal * signal_rows, points);
    const Index panel = task % tasks * task_panels;
    block.multiply_and_interpolate(points, {panel, std::min(panel + task_panels, kernel.panels)},
                                   output.from_row(signal * length));
  });
}

}  // namespace tp::kernels
