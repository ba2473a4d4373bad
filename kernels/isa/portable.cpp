// For any processor: the compiler makes of 128-bit vectors what it can.
#include "isa/target.h"

#if defined(__SSE2__)
#include <emmintrin.h>
#endif

namespace tp::kernels {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
using Sums = Ints;
constexpr RegisterTile kIntegerTile{2, 1}, kFloatTile{2, 1};
constexpr int kStreams = 2;

TALKPORT_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
TALKPORT_INLINE float add_lanes(Floats x) { return (x[0] + x[1]) + (x[2] + x[3]); }
TALKPORT_INLINE Sums start_sums(int32_t x) { return Ints{} + x; }
TALKPORT_INLINE Ints finish(Sums sums) { return sums; }

TALKPORT_INLINE Sums dot(Sums sums, Ints a, Ints b) {
#if defined(__SSE2__)  // which every x86-64 has, and which has no 32-bit multiplication
  return sums + Ints(_mm_madd_epi16(__m128i(a), __m128i(b)));
#else
  const Ints low_a = ((a & 0xffff) ^ 0x8000) - 0x8000, low_b = ((b & 0xffff) ^ 0x8000) - 0x8000;
  return sums + low_a * low_b + (a >> 16) * (b >> 16);
#endif
}

#include "isa/loops.h"

}  // namespace

const Routines kPortable = kRoutines;

}  // namespace tp::kernels
