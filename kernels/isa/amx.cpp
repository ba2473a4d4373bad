// Batches of int8 products on AMX's tiles, and all else as for VNNI.
//
// Tiles multiply bytes, so an activation is split into a high and a low one, each in a row of its
// own. Put together again, the sums are exactly those of the other instruction sets.
#include "routines.h"

#if defined(TALKPORT_HAS_AMX)
#include <immintrin.h>

#include "isa/target.h"

TALKPORT_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,amx-tile,amx-int8")
namespace tp::kernels {
namespace {

// clang-format off
#include "isa/avx512.h"
#include "isa/vectors.h"
#include "isa/rounding.h"
// clang-format on

constexpr int kBlock = 128, kTileRows = 16, kTokens = kTileRows / 2;
static_assert(kTokens <= RoundedRows::kSpare);

bool suits_tiles(const QuantizedMatrix& matrix, const RoundedRows& rows) {
  return matrix.format == Format::kInt8By128 && rows.count >= 4;  // fewer are bound by memory
}

// Each block of a row is its high bytes and then its low ones, all signed.
void round_row(const float* x, const QuantizedMatrix& matrix, const RoundedRows& rows, Index row) {
  if (!suits_tiles(matrix, rows)) return kAvx512Vnni.round(x, matrix, rows, row);
  for (Index b = 0; b < matrix.blocks; ++b) {
    const Index place = b * rows.count + row;
    int32_t levels[kBlock];
    rows.blocks[place] = round_block<8, kBlock>(x + b * kBlock, levels);
    auto* bytes = reinterpret_cast<uint8_t*>(rows.levels + place * kBlock);
    for (int i = 0; i < kBlock; ++i) {
      bytes[i] = (static_cast<uint32_t>(levels[i]) + 128) >> 8;
      bytes[kBlock + i] = levels[i];
    }
  }
}

// GCC's tile intrinsics do not tell it which memory they touch.
TALKPORT_INLINE void publish(const void* memory) { asm volatile("" : : "r"(memory) : "memory"); }

void configure_tiles() {
  struct alignas(64) {
    uint8_t palette = 1, start_row = 0, reserved[14]{};
    uint16_t row_bytes[16]{};
    uint8_t rows[16]{};
  } config;
  for (int tile = 0; tile < 8; ++tile)
    config.row_bytes[tile] = kLine, config.rows[tile] = kTileRows;
  publish(&config);
  _tile_loadconfig(&config);
}

// Up to kTokens rows times one panel. `ahead` is this tile's share of fetching the next panel.
void multiply_tile(const QuantizedMatrix& matrix, const RoundedRows& rows, Index row, Index panel,
                   Ahead ahead, const Output& output) {
  constexpr Index kBlockLines = kBlock * kPanel / kLine;
  const Index count = lesser(kTokens, rows.count - row);
  const uint8_t* weights = matrix.levels + panel * matrix.panel_bytes;
  Floats totals[kTokens]{};
  Ints sums[kTileRows];
  for (Index b = 0; b < matrix.blocks; ++b) {
    const Index place = b * rows.count + row;
    const auto* x = reinterpret_cast<const uint8_t*>(rows.levels + place * kBlock);
    const uint8_t* lines = weights + b * kBlockLines * kLine;
    _tile_zero(0);
    _tile_loadd(1, x, kBlock);
    _tile_loadd(2, lines, kLine);
    _tile_dpbsud(0, 1, 2);
    _tile_loadd(3, x + kLine, kBlock);
    _tile_loadd(4, lines + kTileRows * kLine, kLine);
    _tile_dpbsud(0, 3, 4);
    for (Index at = 0; at < kBlockLines * ahead.step; at += kLine) {
      prefetch<2>(weights, ahead.offset + b * kBlockLines * ahead.step + at);
    }
    _tile_stored(0, sums, kLine);
    publish(sums);
    const Floats scales = load(matrix.scales + (panel * matrix.blocks + b) * kPanel);
    for (Index r = 0; r < count; ++r) {
      const auto [scale, offset] = rows.blocks[place + r];
      const Ints whole = sums[2 * r] * 256 + sums[2 * r + 1] + offset;
      totals[r] = add_block(totals[r], whole, scales, scale);
    }
    publish(sums);
  }
  for (Index r = 0; r < count; ++r) store(output, row + r, panel * kPanel, totals[r]);
}

void multiply(const QuantizedMatrix& matrix, const RoundedRows& rows, Span panels,
              const Output& output) {
  if (!suits_tiles(matrix, rows)) return kAvx512Vnni.multiply(matrix, rows, panels, output);
  configure_tiles();
  const Index tiles = (rows.count + kTokens - 1) / kTokens;
  for (Index panel = panels.first; panel < panels.end; ++panel) {
    for (Index tile = 0; tile < tiles; ++tile) {
      const Ahead ahead = share_of_next(matrix.panel_bytes, tile, tiles);
      multiply_tile(matrix, rows, tile * kTokens, panel, ahead, output);
    }
  }
  _tile_release();
}

}  // namespace
}  // namespace tp::kernels
TALKPORT_END_TARGET

tp::kernels::Routines tp::kernels::amx_routines() {
  Routines all = kAvx512Vnni;
  all.round = round_row;
  all.multiply = multiply;
  return all;
}
#endif
