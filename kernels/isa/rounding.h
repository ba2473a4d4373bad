// A block of activations to 16-bit levels, and a block's integer sums back to floats.

// The largest level. It splits into two signed bytes, and 128 products with it fit 32 bits.
constexpr float kPeakLevel = 127 * 256;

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
  const float peak = load<float>(&largest);
  const bool negligible = peak < 1e-30f;  // its inverse would overflow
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
          -static_cast<int32_t>(add_lanes(sums)) * (1 << (kBits - 1))};
}

TALKPORT_INLINE Floats add_block(Floats total, Ints sums, Floats scales, float row_scale) {
  return multiply_add(__builtin_convertvector(sums, Floats), scales * row_scale, total);
}
