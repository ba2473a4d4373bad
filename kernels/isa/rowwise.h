// Routines that work on one token, or on one head of it.

void normalize(const float* x, const float* scale, float epsilon, Index size, float* y) {
  Floats squares{};
  for (Index i = 0; i < size; i += kLanes) {
    const Floats value = load(x + i, size - i);
    squares = multiply_add(value, value, squares);
  }
  const float inverse = 1 / std::sqrt(add_lanes(squares) / size + epsilon);
  for (Index i = 0; i < size; i += kLanes) {
    store(y + i, load(x + i, size - i) * inverse * load(scale + i, size - i), size - i);
  }
}

void swiglu(const float* gate_up, Index size, float* y) {
  for (Index i = 0; i < size; i += kLanes) {
    const Floats gate = load(gate_up + i, size - i), up = load(gate_up + size + i, size - i);
    store(y + i, gate / (1 + exp(-gate)) * up, size - i);
  }
}

void snake(const float* x, const float* frequency_gain, Index size, float* y) {
  for (Index i = 0; i < size; i += kLanes) {
    const Floats value = load(x + i, size - i);
    const Floats wave = sine_squared(value * load(frequency_gain + i, size - i));
    store(y + i, multiply_add(wave, load(frequency_gain + size + i, size - i), value), size - i);
  }
}

void rotate(float* x, const float* cos, const float* sin, Index size) {
  const Index half = size / 2;
  for (Index i = 0; i < half; i += kLanes) {
    const Floats first = load(x + i, half - i), second = load(x + half + i, half - i);
    const Floats c = load(cos + i, half - i), s = load(sin + i, half - i);
    store(x + i, first * c - second * s, half - i);
    store(x + half + i, second * c + first * s, half - i);
  }
}

float exponentiate(const float* x, float temperature, Index size, float* y) {
  Floats peaks = splat(-INFINITY), sums{};
  for (Index i = 0; i < size; i += kLanes) {
    const Floats value = load(x + i, size - i, -INFINITY);
    peaks = value > peaks ? value : peaks;
  }
  float peak = peaks[0];
  for (Index i = 1; i < kLanes; ++i) peak = peaks[i] > peak ? peaks[i] : peak;
  for (Index i = 0; i < size; i += kLanes) {
    const Floats weight = exp((load(x + i, size - i, -INFINITY) - peak) / temperature);
    store(y + i, weight, size - i);
    sums += weight;
  }
  return add_lanes(sums);
}

template <int kKeys>
TALKPORT_INLINE void score(const float* query, const KeysAndValues& seen, Index first,
                           float* scores) {
  constexpr Index kAhead = 4096;  // bytes: a step finds its cache in memory, not in the processor
  Floats sums[kKeys]{};
  for (Index i = 0; i < seen.size; i += kLanes) {
    const Floats q = load(query + i, seen.size - i);
    TALKPORT_UNROLL
    for (int k = 0; k < kKeys; ++k) {
      const Index place = (first + k) * seen.size + i;
      prefetch<3>(seen.keys + place, kAhead);
      prefetch<2>(seen.values + place, 0);
      sums[k] = multiply_add(q, load(seen.keys + place, seen.size - i), sums[k]);
    }
  }
  TALKPORT_UNROLL
  for (int k = 0; k < kKeys; ++k) scores[first + k] = add_lanes(sums[k]);
}

template <int kVectors>
TALKPORT_INLINE void mix(const float* weights, float total, const KeysAndValues& seen, Index first,
                         float* y) {
  // Several vectors are all whole, and a single one may be the last.
  const Index left = kVectors > 1 ? kLanes : seen.size - first;
  Floats sums[kVectors]{};
  for (Index k = 0; k < seen.count; ++k) {
    const float* value = seen.values + k * seen.size + first;
    TALKPORT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      sums[v] = multiply_add(splat(weights[k]), load(value + v * kLanes, left), sums[v]);
    }
  }
  TALKPORT_UNROLL
  for (int v = 0; v < kVectors; ++v) store(y + first + v * kLanes, sums[v] / total, left);
}

void attend(const float* query, const KeysAndValues& seen, float* scores, float* y) {
  Index key = 0, i = 0;
  for (; key + 4 <= seen.count; key += 4) score<4>(query, seen, key, scores);
  for (; key < seen.count; ++key) score<1>(query, seen, key, scores);
  const float temperature = std::sqrt(static_cast<float>(seen.size));
  const float total = exponentiate(scores, temperature, seen.count, scores);
  for (; i + 8 * kLanes <= seen.size; i += 8 * kLanes) mix<8>(scores, total, seen, i, y);
  for (; i + 4 * kLanes <= seen.size; i += 4 * kLanes) mix<4>(scores, total, seen, i, y);
  for (; i < seen.size; i += kLanes) mix<1>(scores, total, seen, i, y);
}
