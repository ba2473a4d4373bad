// Shares matrix products out among threads. Each row of activations is made by a callback, so that
// a norm, SwiGLU or Snake is applied as the row is read, and never written to memory as a tensor.
#pragma once

#include <atomic>
#include <utility>

#include "operator.h"

namespace tp::kernels {

using RowReader = std::function<void(Index row, float* values)>;

// `rows` rows of activations, from `first_row` on, times the stack's matrix number `which`.
struct Product {
  Index which, first_row, rows;
};

// How a node's matrices are stored.
struct Storage {
  Index bits, block;

  Storage(const std::string& name, const Attributes& attributes);
};

// Matrices of one size, stacked along their tensors' first axis.
class Matrices {
 public:
  Matrices(const Tensor& weights, const Tensor& scales, const Storage& storage, Index inputs,
           Index outputs);

  // The products follow each other in the rows of `output`.
  void multiply(Call& call, const std::vector<Product>& products, const RowReader& read,
                const Output& output) const;

 private:
  void multiply_quantized(Call& call, const std::vector<Product>& products, const RowReader& read,
                          const Output& output) const;
  void multiply_by_rows(Call& call, Index rows, const RowReader& read, const Output& output) const;
  void round_row(const RowReader& read, Index row, const RoundedRows& into, Index place) const;
  QuantizedMatrix quantized(Index which) const;

  Index count_, inputs_, panels_;
  const float* floats_ = nullptr;
  QuantizedMatrix first_{};
};

// Each of `batch` signals gives `length` steps, from `length + (taps - 1) * dilation`. `read`
// counts those through the whole batch. With one tap, this is a matrix product.
void convolve(Call& call, const FloatMatrix& matrix, Index batch, Index length, Index dilation,
              const RowReader& read, const Output& output);

// Floats from one row of a tile to the next. It is an odd number of cache lines, so that the rows
// do not all compete for the same few places in the cache.
constexpr Index row_stride(Index inputs) { return (divide_up(inputs, 16) | 1) * 16; }

// Says which tile's inputs a thread has prepared, so that its next task can use them again.
class Held {
 public:
  // The first of `count` that no other call has had.
  static uint64_t new_ids(Index count) {
    static std::atomic<uint64_t> next{1};
    return next.fetch_add(count);
  }

  bool changes_to(uint64_t id) { return std::exchange(id_, id) != id; }

 private:
  uint64_t id_ = 0;
};

}  // namespace tp::kernels
