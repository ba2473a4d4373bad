// The inner loops, which are compiled once for each instruction set. None of them starts a thread.
#pragma once

#include <cstdint>

#if defined(_WIN64) && !defined(__clang__)
#error "GCC misaligns wide vectors on the stack of 64-bit Windows. Use Clang there"
#endif
#if defined(__x86_64__) && defined(__linux__) && \
    (__GNUC__ * 100 + __GNUC_MINOR__ >= 1103 || __clang_major__ >= 12)
#define TALKPORT_HAS_AMX
#endif

namespace tp::kernels {

using Index = int64_t;

// Matrices are stored in panels of this many outputs, so that a vector holds one input's weights
// for several outputs and no sum runs across its lanes.
constexpr Index kPanel = 16;

constexpr Index kWidestTile = 3;  // the most panels that a float routine takes at once
constexpr Index kPoints = 10;     // of a Winograd tile

struct Span {
  Index first, end;
};

// The bits, and the inputs in a block.
enum class Format { kInt16By96, kInt8By128, kInt8By32, kInt6By64, kInt4By32 };

struct QuantizedMatrix {
  Format format;
  Index block, blocks, panel_bytes;
  const uint8_t* levels;  // [panels, groups, kPanel, 4]: unsigned below 16 bits; see `pair_of`
  const float* scales;    // [panels, blocks, kPanel]
};

// Activations in 16 bits, with a scale for each of a matrix's blocks.
struct RoundedRows {
  // Routines may read, but do not use, up to this many rows of levels past the last.
  static constexpr Index kSpare = 8;
  struct Block {
    float scale;
    int32_t offset;  // takes the weights' zero point out of the block's sum
  };
  Index count;
  int16_t* levels;  // [blocks, count, block], in whatever order the routines like a block
  Block* blocks;    // [blocks, count]
};

struct FloatMatrix {
  Index taps, inputs;
  const float* weights;  // [panels, taps, inputs, kPanel]
};

// Where each output row of a convolution finds its first tap.
struct Windows {
  static constexpr Index kMost = 144;
  Index count;
  Index tap_stride;
  const float* starts[kMost];
};

// Receives `product + bias + residual`, each of the last two if it is there.
struct Output {
  float* y;  // [rows, width]
  Index width;
  const float* bias = nullptr;      // [width]
  const float* residual = nullptr;  // [rows, width]

  Output from_row(Index row) const {
    return {y + row * width, width, bias, residual ? residual + row * width : nullptr};
  }
};

// What one query attends to.
struct KeysAndValues {
  const float *keys, *values;  // each [count, size]
  Index count, size;
};

struct Routines {
  // `x` has a value for every input of every block.
  void (*round)(const float* x, const QuantizedMatrix&, const RoundedRows&, Index row);
  void (*multiply)(const QuantizedMatrix&, const RoundedRows&, Span panels, const Output&);
  void (*convolve)(const FloatMatrix&, const Windows&, Span panels, const Output&);
  // y[i] = the sum of matrix[i][p] * x[p], plus any `bias`, for `count` rows of `size`.
  void (*combine)(const float (*matrix)[kPoints], Index count, const float* const* x,
                  const float* bias, Index size, float* const* y);

  void (*normalize)(const float* x, const float* scale, float epsilon, Index size, float* y);
  void (*swiglu)(const float* gate_up, Index size, float* y);
  void (*snake)(const float* x, const float* frequency_gain, Index size, float* y);
  // Turns channel i with channel i + size / 2, in place.
  void (*rotate)(float* x, const float* cos, const float* sin, Index size);
  // exp((x - the largest x) / temperature). Returns their sum.
  float (*exponentiate)(const float* x, float temperature, Index size, float* y);
  // `scores` is scratch for one number a key.
  void (*attend)(const float* query, const KeysAndValues&, float* scores, float* y);
};

// Those of TalkportInstructionSet(), which must not be null.
const Routines& routines();

// Whether this processor reads one stream from memory faster than several side by side.
bool prefers_one_stream();

// Only the ones for this architecture exist.
extern const Routines kPortable, kAvx2, kAvx512, kAvx512Vnni, kNeon;
Routines amx_routines();

}  // namespace tp::kernels
