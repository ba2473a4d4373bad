// A block of activations to 16-bit levels, and a block's integer sums back to floats.

// The largest level. It splits into two signed bytes, and 128 products with it fit 32 bits.
constexpr float kPeakLevel = 127 * 256;

// Against 16-bit weights, a block's levels on either side have at most this norm. That bounds
// their sum of products by its square, which fits 32 bits.
constexpr float kLargestNorm = 46000;

// Returns the block's scale and offset. A NaN or an infinity makes the scale one too.
template <int kBits, int kBlock>
TALKPORT_INLINE RoundedRows::Block round_block(const float* x, int32_t* levels) {
  Ints magnitudes{};  // as bits, in which order NaN is the largest
  for (Index i = 0; i < kBlock; i += kLanes) {
    const Ints magnitude = load<Ints>(x + i) & INT32_MAX;
    magnitudes = magnitude > magnitudes ? magnitude : magnitudes;
  }
  int32_t largest = 0;
  for (Index i = 0; i < kLanes; ++i) largest = magnitudes[i] > largest ? magnitudes[i] : largest;
  float peak = load<float>(&largest);
  const bool negligible = peak < 1e-30f;  // its inverse would overflow
  if (kBits == 16 && !negligible) {
    Floats squares{};
    const float inverse = 1 / peak;
    for (Index i = 0; i < kBlock; i += kLanes) {
      squares = multiply_add(load(x + i) * inverse, load(x + i) * inverse, squares);
    }
    const float excess = std::sqrt(add_lanes(squares)) * (kPeakLevel / kLargestNorm);
    peak *= excess > 1 ? excess : 1;
  }
  const float inverse = negligible ? 0 : kPeakLevel / peak;
  Floats sums{};
  for (Index i = 0; i < kBlock; i += kLanes) {
    const Floats rounded = load(x + i) * inverse + kRounder;
    const Ints whole = whole_part(rounded);
    std::memcpy(levels + i, &whole, sizeof whole);
    sums += rounded - kRounder;  // exactly
  }
  if (!(peak < INFINITY)) return {NAN, 0};
  return {negligible ? 0 : peak / kPeakLevel,
          kBits == 16 ? 0 : -static_cast<int32_t>(add_lanes(sums)) * (1 << (kBits - 1))};
}

TALKPORT_INLINE Floats add_block(Floats total, Ints sums, Floats scales, float row_scale) {
  return multiply_add(__builtin_convertvector(sums, Floats), scales * row_scale, total);
}
