// Loading, storing and elementary functions, for vectors of any width.

constexpr Index kLanes = sizeof(Floats) / sizeof(float);
constexpr int kPanelVectors = kPanel / kLanes;
using Bits = uint32_t __attribute__((vector_size(sizeof(Floats))));

constexpr Index lesser(Index a, Index b) { return a < b ? a : b; }

TALKPORT_INLINE Floats splat(float x) { return x - Floats{}; }

template <class Vector = Floats>
TALKPORT_INLINE Vector load(const void* from) {
  Vector x;
  std::memcpy(&x, from, sizeof x);
  return x;
}

TALKPORT_INLINE void store(float* to, Floats x) { std::memcpy(to, &x, sizeof x); }

// These two stop after `left` lanes, if that is fewer than all. Missing lanes read as `rest`.
TALKPORT_INLINE Floats load(const float* from, Index left, float rest = 0) {
  if (__builtin_expect(left >= kLanes, 1)) return load(from);
  float lanes[kLanes];
  for (Index i = 0; i < kLanes; ++i) lanes[i] = i < left ? from[i] : rest;
  return load(lanes);
}

TALKPORT_INLINE void store(float* to, Floats x, Index left) {
  if (__builtin_expect(left >= kLanes, 1)) return store(to, x);
  float lanes[kLanes];
  store(lanes, x);
  for (Index i = 0; i < left; ++i) to[i] = lanes[i];
}

// One vector of a product's results. Columns past the output's width are a panel's padding.
TALKPORT_INLINE void store(const Output& output, Index row, Index column, Floats x) {
  const Index left = output.width - column, place = row * output.width + column;
  if (left <= 0) return;
  if (output.bias) x += load(output.bias + column, left);
  if (output.residual) x += load(output.residual + place, left);
  store(output.y + place, x, left);
}

// The same for `totals` [count, kVectors]. With few inputs, these checks would be much of the work.
template <int kVectors>
TALKPORT_INLINE void store_rows(const Output output, Index row, Index count, Index column,
                                const Floats* totals) {
  const bool whole = column + kVectors * kLanes <= output.width;
  for (const Index end = row + count; row < end; ++row, totals += kVectors) {
    if (!whole) {
      for (int v = 0; v < kVectors; ++v) store(output, row, column + v * kLanes, totals[v]);
      continue;
    }
    TALKPORT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const Index place = row * output.width + column + v * kLanes;
      Floats x = totals[v];
      if (output.bias) x += load(output.bias + column + v * kLanes);
      if (output.residual) x += load(output.residual + place);
      store(output.y + place, x);
    }
  }
}

constexpr Index kLine = 64;  // bytes in a cache line, and in a row of a panel

// What to fetch while a tile is multiplied: from `offset` bytes past its weights, `step` for a
// line.
struct Ahead {
  Index offset, step;
};

// Each of the tiles of rows that read the same `bytes` of weights fetches a part of the next ones.
constexpr Ahead share_of_next(Index bytes, Index tile, Index tiles) {
  return {bytes + bytes * tile / tiles, (kLine + tiles - 1) / tiles};
}

// The address may lie past an array's end, which a pointer must not.
template <int kLocality>
TALKPORT_INLINE void prefetch(const void* from, Index bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(from) + bytes), 0,
                     kLocality);
}

// Adding this rounds a number below 2**22 to a whole one, which is then in the sum's low bits.
// Unlike a conversion, it is defined for NaN.
constexpr float kRounder = 3 << 22;

TALKPORT_INLINE Ints whole_part(Floats rounded) {
  return Ints(Bits(rounded) - Bits(splat(kRounder)));
}

// A Taylor series in which each term is the one before times `factor * x / divisors[i]`.
template <int kTerms>
struct Series {
  float terms[kTerms + 1]{};

  constexpr Series(double first, double factor, const int (&divisors)[kTerms]) {
    terms[0] = first;
    for (int i = 0; i < kTerms; ++i) terms[i + 1] = first *= factor / divisors[i];
  }
};

template <int kTerms>
TALKPORT_INLINE Floats evaluate(const Series<kTerms>& series, Floats x) {
  Floats sum = splat(series.terms[kTerms]);
  TALKPORT_UNROLL
  for (int i = kTerms - 1; i >= 0; --i) sum = multiply_add(sum, x, splat(series.terms[i]));
  return sum;
}

// Zero where the result would be subnormal, and at most e**88. A NaN stays one.
TALKPORT_INLINE Floats exp(Floats x) {
  constexpr float kLog2E = 1.44269504f, kLn2High = 0.693359375f, kLn2Low = -2.12194440e-4f;
  constexpr Series<7> kExp(1, 1, {1, 2, 3, 4, 5, 6, 7});
  x = x > 88 ? splat(88) : x;
  const Floats rounded = multiply_add(x, splat(kLog2E), splat(kRounder)), n = rounded - kRounder;
  const Floats r = multiply_add(n, splat(-kLn2Low), multiply_add(n, splat(-kLn2High), x));
  const Floats y = evaluate(kExp, r) * Floats((Bits(whole_part(rounded)) + 127) << 23);
  return x < -87 ? Floats{} : y;
}

TALKPORT_INLINE Floats sine_squared(Floats x) {
  constexpr double kPi = 3.14159265358979323846;
  constexpr Series<5> kSine(kPi, -kPi * kPi, {2 * 3, 4 * 5, 6 * 7, 8 * 9, 10 * 11});
  const Floats half_turns = x * static_cast<float>(1 / kPi);
  const Floats r = half_turns - ((half_turns + kRounder) - kRounder);
  const Floats sine = r * evaluate(kSine, r * r);  // its sign may be wrong
  return sine * sine;
}
