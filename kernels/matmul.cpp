#include "matmul.h"

namespace tp::kernels {
namespace {

// A task is long enough to hide its start, and short enough for the threads to end together.
constexpr Index kTaskBytes = 32 << 10;  // of a quantised matrix
constexpr Index kTaskInputs = 4096;     // to round
constexpr Index kTaskRows = 64;         // of a signal that is longer than its matrix is wide
constexpr Index kMostStreams = 4;       // panels that a routine reads side by side

Format format_of(Index bits, Index block) {
  if (bits == 16 && block == 96) return Format::kInt16By96;
  if (bits == 8 && block == 128) return Format::kInt8By128;
  if (bits == 8 && block == 32) return Format::kInt8By32;
  if (bits == 6 && block == 64) return Format::kInt6By64;
  require(bits == 4 && block == 32, "there is no kernel for blocks of this size");
  return Format::kInt4By32;
}

// Output steps that are computed from one copy of their inputs: part of a signal, or whole ones.
struct Tile {
  Span signals, steps;
};

std::vector<Tile> cut_tiles(Index batch, Index length) {
  constexpr Index kRows = 8;  // the most that a routine takes at once
  const Index pieces = divide_up(length, Windows::kMost);
  const Index steps = std::min(length, divide_up(length, pieces * kRows) * kRows);
  const Index signals = pieces == 1 ? Windows::kMost / length : 1;
  std::vector<Tile> tiles;
  for (Index signal = 0; signal < batch; signal += signals) {
    for (Index step = 0; step < length; step += steps) {
      tiles.push_back(
          {{signal, std::min(signal + signals, batch)}, {step, std::min(step + steps, length)}});
    }
  }
  return tiles;
}

}  // namespace

Storage::Storage(const std::string& name, const Attributes& attributes)
    : bits(has_part(name, "Int16")  ? 16
           : has_part(name, "Int8") ? 8
           : has_part(name, "Int6") ? 6
           : has_part(name, "Int4") ? 4
                                    : 32),
      block(attributes.count("block")) {}

Matrices::Matrices(const Tensor& weights, const Tensor& scales, const Storage& storage,
                   Index inputs, Index outputs)
    : count_(weights.shape[0]), inputs_(inputs), panels_(divide_up(outputs, kPanel)) {
  const auto [bits, block] = storage;
  if (bits == 32) {
    floats_ = weights.as<float>({count_, panels_, inputs, kPanel});
    return;
  }
  const Index blocks = divide_up(inputs, block), groups = block * bits / 32;
  const Shape lines{count_, panels_, blocks * groups, kPanel, bits == 16 ? 2 : 4};
  first_ = {format_of(bits, block),
            block,
            blocks,
            blocks * groups * kPanel * 4,
            bits == 16 ? reinterpret_cast<const uint8_t*>(weights.as<int16_t>(lines))
                       : weights.as<uint8_t>(lines),
            scales.as<float>({count_, panels_, blocks, kPanel})};
}

void Matrices::multiply(Call& call, const std::vector<Product>& products, const RowReader& read,
                        const Output& output) const {
  for (const Product& product : products) {
    require(0 <= product.which && product.which < count_, "there is no matrix of that number");
  }
  if (products.empty() || products[0].rows == 0) return;
  if (!floats_) {
    const bool tall = count_ == 1 && products[0].rows > std::max(output.width, 2 * kTaskRows);
    if (tall) return multiply_by_rows(call, products[0].rows, read, output);
    return multiply_quantized(call, products, read, output);
  }
  for (const Product& product : products) {
    const FloatMatrix matrix{1, inputs_, floats_ + product.which * panels_ * inputs_ * kPanel};
    convolve(
        call, matrix, 1, product.rows, 1,
        [&](Index row, float* values) { read(product.first_row + row, values); },
        output.from_row(product.first_row));
  }
}

QuantizedMatrix Matrices::quantized(Index which) const {
  QuantizedMatrix matrix = first_;
  matrix.levels += which * panels_ * matrix.panel_bytes;
  matrix.scales += which * panels_ * matrix.blocks * kPanel;
  return matrix;
}

// Each task rounds some rows and multiplies them while they are cached, as the weights all are.
void Matrices::multiply_by_rows(Call& call, Index rows, const RowReader& read,
                                const Output& output) const {
  call.parallel(divide_up(rows, kTaskRows), [&](Index task) {
    thread_local Scratch<int16_t> level_memory;
    thread_local Scratch<RoundedRows::Block> block_memory;
    const Index first = task * kTaskRows, count = std::min(kTaskRows, rows - first);
    const RoundedRows rounded{
        count, level_memory.reserve((count * first_.blocks + RoundedRows::kSpare) * first_.block),
        block_memory.reserve(count * first_.blocks)};
    for (Index row = 0; row < count; ++row) round_row(read, first + row, rounded, row);
    routines().multiply(first_, rounded, {0, panels_}, output.from_row(first));
  });
}

void Matrices::round_row(const RowReader& read, Index row, const RoundedRows& into,
                         Index place) const {
  thread_local Scratch<float> memory;
  const Index padded = first_.blocks * first_.block;
  float* values = memory.reserve(padded);
  std::fill(values + inputs_, values + padded, 0.0f);
  read(row, values);
  routines().round(values, first_, into, place);
}

void Matrices::multiply_quantized(Call& call, const std::vector<Product>& products,
                                  const RowReader& read, const Output& output) const {
  const Routines& run = routines();
  const Index rows = products.back().first_row + products.back().rows;
  const Index padded = first_.blocks * first_.block;

  thread_local Scratch<int16_t> level_memory;
  thread_local Scratch<RoundedRows::Block> block_memory;
  int16_t* levels = level_memory.reserve(rows * padded + RoundedRows::kSpare * first_.block);
  RoundedRows::Block* blocks = block_memory.reserve(rows * first_.blocks);
  const auto rounded = [&](const Product& product) {
    return RoundedRows{product.rows, levels + product.first_row * padded,
                       blocks + product.first_row * first_.blocks};
  };

  const Index task_rows = divide_up(kTaskInputs, padded);
  call.parallel(divide_up(rows, task_rows), [&](Index task) {
    auto product = products.begin();
    for (Index row = task * task_rows; row < std::min((task + 1) * task_rows, rows); ++row) {
      while (row >= product->first_row + product->rows) ++product;
      round_row(read, row, rounded(*product), row - product->first_row);
    }
  });

  const Index streams = rows == 1 && prefers_one_stream() ? 1 : kMostStreams;
  const Index task_panels = streams * divide_up(kTaskBytes, streams * first_.panel_bytes);
  const Index tasks = divide_up(panels_, task_panels);
  if (count_ == 1) call.announce(first_.levels, panels_ * first_.panel_bytes);
  call.parallel(products.size() * tasks, [&](Index task) {
    const Product& product = products[task / tasks];
    const Index first = task % tasks * task_panels;
    run.multiply(quantized(product.which), rounded(product),
                 {first, std::min(first + task_panels, panels_)},
                 output.from_row(product.first_row));
  });
}

void convolve(Call& call, const FloatMatrix& matrix, Index batch, Index length, Index dilation,
              const RowReader& read, const Output& output) {
  if (batch == 0 || length == 0) return;
  const Routines& run = routines();
  const std::vector<Tile> tiles = cut_tiles(batch, length);
  const Index panels = divide_up(output.width, kPanel);
  const Index tail = (matrix.taps - 1) * dilation, tasks = divide_up(panels, kWidestTile);
  const Index stride = row_stride(matrix.inputs);
  const uint64_t first_id = Held::new_ids(tiles.size());
  call.parallel(tiles.size() * tasks, [&](Index task) {
    thread_local Scratch<float> memory;
    thread_local Windows windows;
    thread_local Held held;
    const auto [signals, steps] = tiles[task / tasks];
    if (held.changes_to(first_id + task / tasks)) {
      float* row =
          memory.reserve((signals.end - signals.first) * (steps.end - steps.first + tail) * stride);
      windows.count = 0;
      windows.tap_stride = dilation * stride;
      for (Index signal = signals.first; signal < signals.end; ++signal) {
        for (Index step = steps.first; step < steps.end + tail; ++step, row += stride) {
          read(signal * (length + tail) + step, row);
          if (step < steps.end) windows.starts[windows.count++] = row;
        }
      }
    }
    const Index first = task % tasks * kWidestTile;
    run.convolve(matrix, windows, {first, std::min(first + kWidestTile, panels)},
                 output.from_row(signals.first * length + steps.first));
  });
}

}  // namespace tp::kernels
