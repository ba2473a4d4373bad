#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/target.h"

TALKPORT_BEGIN_TARGET("avx2,fma")
namespace tp::kernels {
namespace {

using Floats = float __attribute__((vector_size(32)));
using Ints = int32_t __attribute__((vector_size(32)));
using Sums = Ints;
constexpr RegisterTile kIntegerTile{4, 1}, kFloatTile{6, 1};
constexpr int kStreams = 4;

TALKPORT_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm256_fmadd_ps(a, b, c);
}

TALKPORT_INLINE float add_lanes(Floats x) {
  const __m128 four = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

TALKPORT_INLINE Sums start_sums(int32_t x) { return Ints{} + x; }
TALKPORT_INLINE Ints finish(Sums sums) { return sums; }

TALKPORT_INLINE Sums dot(Sums sums, Ints a, Ints b) {
  sums += Ints(_mm256_madd_epi16(__m256i(a), __m256i(b)));
  asm("" : "+x"(sums));  // or the compiler would put off the additions, and run out of registers
  return sums;
}

#include "isa/loops.h"

}  // namespace

const Routines kAvx2 = kRoutines;

}  // namespace tp::kernels
TALKPORT_END_TARGET
#endif
