// The primitives, but for `dot`, of the three instruction sets that have 512-bit vectors.

using Floats = float __attribute__((vector_size(64)));
using Ints = int32_t __attribute__((vector_size(64)));
using Sums = Ints;
constexpr RegisterTile kIntegerTile{8, 2}, kFloatTile{8, 3};
constexpr int kStreams = 4;

TALKPORT_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return _mm512_fmadd_ps(a, b, c);
}

TALKPORT_INLINE float add_lanes(Floats x) {
  const __m256 eight = _mm512_extractf32x8_ps(x, 0) + _mm512_extractf32x8_ps(x, 1);
  const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
  const __m128 two = four + _mm_movehl_ps(four, four);
  return two[0] + two[1];
}

TALKPORT_INLINE Sums start_sums(int32_t x) { return Ints{} + x; }
TALKPORT_INLINE Ints finish(Sums sums) { return sums; }
