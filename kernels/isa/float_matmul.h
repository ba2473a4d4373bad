// float32 convolutions, as matrix products over windows of the input.
//
// The weights are taken in slices that fit the first-level cache, and each slice meets every row
// before the next is read. Slices are summed apart, which also keeps the rounding small.

constexpr Index kSliceInputs = 96;

struct Slice {
  const float* weights;  // of the first panel
  Index panel_floats, inputs;
  Index place;  // of its first input, from a window's start
};

// Adds to `totals` [rows, panels * kPanel].
template <int kPanels, int kRows = kFloatTile.rows>
void convolve_tile(Index count, const Slice& slice, const float* const* starts, Ahead ahead,
                   Floats* totals) {
  if constexpr (kRows > 1) {
    if (count < kRows)
      return convolve_tile<kPanels, kRows - 1>(count, slice, starts, ahead, totals);
  }
  constexpr int kVectors = kPanels * kPanelVectors;
  Floats sums[kRows * kVectors]{};
  const float* x[kRows];
  TALKPORT_UNROLL
  for (int r = 0; r < kRows; ++r) x[r] = starts[r];
  const float* line = slice.weights;
  const Index panel_floats = slice.panel_floats, end = slice.place + slice.inputs;
  const Index drift = ahead.step - kLine;
  for (Index i = slice.place; i < end; ++i, line += kPanel, ahead.offset += drift) {
    Floats weights[kVectors];
    TALKPORT_UNROLL
    for (int v = 0; v < kVectors; ++v) {
      const float* own = line + v / kPanelVectors * panel_floats + v % kPanelVectors * kLanes;
      if (v % kPanelVectors == 0) prefetch<2>(own, ahead.offset);
      weights[v] = load(own);
    }
    TALKPORT_UNROLL
    for (int r = 0; r < kRows; ++r) {
      const Floats value = splat(x[r][i]);
      TALKPORT_UNROLL
      for (int v = 0; v < kVectors; ++v) {
        sums[r * kVectors + v] = multiply_add(value, weights[v], sums[r * kVectors + v]);
      }
    }
  }
  TALKPORT_UNROLL
  for (int r = 0; r < kRows; ++r) {
    TALKPORT_UNROLL
    for (int v = 0; v < kVectors; ++v) totals[r * kVectors + v] += sums[r * kVectors + v];
  }
}

template <int kPanels = kFloatTile.panels>
void convolve_panels(Index count, const FloatMatrix& matrix, const Windows& windows, Index panel,
                     const Output& output) {
  if constexpr (kPanels > 1) {
    if (count < kPanels) return convolve_panels<kPanels - 1>(count, matrix, windows, panel, output);
  }
  constexpr int kVectors = kPanels * kPanelVectors;
  Floats totals[Windows::kMost * kVectors];
  for (Index i = 0; i < windows.count * kVectors; ++i) totals[i] = Floats{};
  const Index panel_floats = matrix.taps * matrix.inputs * kPanel;
  const Index tiles = (windows.count + kFloatTile.rows - 1) / kFloatTile.rows;
  const float* weights = matrix.weights + panel * panel_floats;
  for (Index tap = 0; tap < matrix.taps; ++tap) {
    for (Index first = 0; first < matrix.inputs; first += kSliceInputs) {
      const Index inputs = lesser(kSliceInputs, matrix.inputs - first);
      const Slice slice{weights, panel_floats, inputs, tap * windows.tap_stride + first};
      const bool last = tap + 1 == matrix.taps && first + inputs == matrix.inputs;
      for (Index tile = 0, row = 0; tile < tiles; ++tile, row += kFloatTile.rows) {
        Ahead ahead = share_of_next(inputs * kLine, tile, tiles);
        if (last) ahead.offset += (kPanels - 1) * panel_floats * sizeof(float);  // the next panels
        convolve_tile<kPanels>(windows.count - row, slice, windows.starts + row, ahead,
                               totals + row * kVectors);
      }
      weights += inputs * kPanel;
    }
  }
  store_rows<kVectors>(output, 0, windows.count, panel * kPanel, totals);
}

void convolve(const FloatMatrix& matrix, const Windows& windows, Span panels,
              const Output& output) {
  for (Index panel = panels.first; panel < panels.end; panel += kFloatTile.panels) {
    convolve_panels(panels.end - panel, matrix, windows, panel, output);
  }
}

void combine(const float (*matrix)[kPoints], Index count, const float* const* x, const float* bias,
             Index size, float* const* y) {
  for (Index i = 0; i < size; i += kLanes) {
    Floats values[kPoints];
    TALKPORT_UNROLL
    for (int p = 0; p < kPoints; ++p) values[p] = load(x[p] + i, size - i);
    const Floats start = bias ? load(bias + i, size - i) : Floats{};
    for (Index row = 0; row < count; ++row) {
      Floats sums[2] = {start, Floats{}};  // two, so that each waits less for the last
      TALKPORT_UNROLL
      for (int p = 0; p < kPoints; ++p) {
        sums[p % 2] = multiply_add(splat(matrix[row][p]), values[p], sums[p % 2]);
      }
      store(y[row] + i, sums[0] + sums[1], size - i);
    }
  }
}
