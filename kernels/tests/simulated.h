// Included ahead of the library's files, this gives a processor with AVX2 the AVX-512, VNNI and AMX
// instructions that they use, in plain C++ after Intel's manual. It tests our use of them, and
// says nothing of their speed.
#pragma once

#include <cpuid.h>
#include <immintrin.h>
#include <unistd.h>

#include <cassert>

#include "isa/target.h"
#include "operator.h"

namespace simulated {

using Words = int16_t __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));

inline __m512 fmadd(__m512 a, __m512 b, __m512 c) {
  for (int i = 0; i < 16; ++i) c[i] = std::fma(a[i], b[i], c[i]);
  return c;
}

inline __m256 extract(__m512 x, int half) {
  return _mm256_loadu_ps(reinterpret_cast<float*>(&x) + 8 * half);
}

inline __m512i dpwssd(__m512i start, __m512i a, __m512i b) {
  Ints sums = Ints(start);
  const Words left = Words(a), right = Words(b);
  for (int i = 0; i < 32; ++i) sums[i / 2] += left[i] * right[i];
  return __m512i(sums);
}

struct Tile {
  int rows, row_bytes;
  alignas(4) uint8_t bytes[16][64];
};
inline thread_local Tile tiles[8];

inline Tile& tile(int number) {
  assert(tiles[number].rows > 0 && "the tile is not configured");
  return tiles[number];
}

inline void configure(const void* config) {
  const auto* bytes = static_cast<const uint8_t*>(config);
  assert(bytes[0] == 1);
  for (int i = 1; i < 64; ++i) assert((16 <= i && i < 32) || (48 <= i && i < 56) || bytes[i] == 0);
  for (int i = 0; i < 8; ++i) {
    tiles[i] = {bytes[48 + i], bytes[16 + 2 * i] | bytes[17 + 2 * i] << 8, {}};
    assert(tiles[i].rows <= 16 && tiles[i].row_bytes <= 64);
  }
}

inline void load(Tile& to, const void* from, long stride) {
  for (int row = 0; row < to.rows; ++row) {
    std::memcpy(to.bytes[row], static_cast<const char*>(from) + row * stride, to.row_bytes);
  }
}

inline void store(const Tile& from, void* to, long stride) {
  for (int row = 0; row < from.rows; ++row) {
    std::memcpy(static_cast<char*>(to) + row * stride, from.bytes[row], from.row_bytes);
  }
}

// Signed bytes of `a` times unsigned ones of `b`.
inline void dpbsud(Tile& sums, const Tile& a, const Tile& b) {
  assert(sums.rows == a.rows && a.row_bytes == 4 * b.rows && sums.row_bytes == b.row_bytes);
  for (int m = 0; m < sums.rows; ++m) {
    for (int n = 0; n < sums.row_bytes; n += 4) {
      int32_t sum;
      std::memcpy(&sum, &sums.bytes[m][n], 4);
      for (int k = 0; k < a.row_bytes; ++k) {
        sum += static_cast<int8_t>(a.bytes[m][k]) * b.bytes[k / 4][n + k % 4];
      }
      std::memcpy(&sums.bytes[m][n], &sum, 4);
    }
  }
}

}  // namespace simulated

#undef TALKPORT_BEGIN_TARGET
#undef TALKPORT_END_TARGET
#undef _mm512_extractf32x8_ps
#undef _tile_zero
#undef _tile_loadd
#undef _tile_stored
#undef _tile_dpbsud
#undef _tile_loadconfig
#define TALKPORT_BEGIN_TARGET(features)
#define TALKPORT_END_TARGET
#define asm(...)
#define __builtin_cpu_supports(feature) true
#define __get_cpuid_count(leaf, subleaf, a, b, c, d) (*(a) = *(b) = *(c) = *(d) = ~0u)
#define syscall(number, request, feature) (0 * (request) * (feature))
#define _mm512_fmadd_ps simulated::fmadd
#define _mm512_extractf32x8_ps simulated::extract
#define _mm512_madd_epi16(a, b) simulated::dpwssd(__m512i{}, a, b)
#define _mm512_dpwssd_epi32 simulated::dpwssd
#define _tile_loadconfig simulated::configure
#define _tile_release() std::memset(simulated::tiles, 0, sizeof simulated::tiles)
#define _tile_zero(t) std::memset(simulated::tile(t).bytes, 0, sizeof simulated::Tile::bytes)
#define _tile_loadd(t, from, stride) simulated::load(simulated::tile(t), from, stride)
#define _tile_stored(t, to, stride) simulated::store(simulated::tile(t), to, stride)
#define _tile_dpbsud(c, a, b) \
  simulated::dpbsud(simulated::tile(c), simulated::tile(a), simulated::tile(b))
