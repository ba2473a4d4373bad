// Weights of 4 to 16 bits times 16-bit activations.
//
// A block's sum is exact, and the blocks are then added in order. So the result is the same to the
// bit for a row alone and in any batch.

// A group of inputs fills whole lines. Each half of a lane, followed through them, is a stream of
// levels, so one from each half makes a pair. The activations are put in the same pairs.
template <int kBits>
constexpr int kGroupLines = kBits == 6 ? 3 : 1;
template <int kBits>
constexpr int kGroupPairs = 16 * kGroupLines<kBits> / kBits;

template <int kBits>
TALKPORT_INLINE Ints pair_of(const uint8_t* group, int pair) {
  using Halves = uint16_t __attribute__((vector_size(sizeof(Ints))));
  constexpr uint16_t kMask = (1 << kBits) - 1;
  const int line = pair * kBits / 16, shift = pair * kBits % 16;
  Halves levels = load<Halves>(group + line * kLine) >> shift;
  if (shift + kBits > 16) levels |= load<Halves>(group + (line + 1) * kLine) << (16 - shift);
  return Ints(shift + kBits == 16 ? levels : levels & kMask);
}

template <int kBits, int kBlock>
void round_in_pairs(const float* x, Index blocks, const RoundedRows& rows, Index row) {
  constexpr int kPairs = kGroupPairs<kBits>;
  for (Index b = 0; b < blocks; ++b) {
    const Index place = b * rows.count + row;
    int32_t levels[kBlock];
    rows.blocks[place] = round_block<kBits, kBlock>(x + b * kBlock, levels);
    int16_t* to = rows.levels + place * kBlock;
    for (int group = 0; group < kBlock; group += 2 * kPairs) {
      TALKPORT_UNROLL
      for (int i = 0; i < 2 * kPairs; ++i) to[group + i] = levels[group + i / 2 + i % 2 * kPairs];
    }
  }
}

void round_row(const float* x, const QuantizedMatrix& matrix, const RoundedRows& rows, Index row) {
  switch (matrix.format) {
    case Format::kInt16By96:
      return round_in_pairs<16, 96>(x, matrix.blocks, rows, row);
    case Format::kInt8By128:
      return round_in_pairs<8, 128>(x, matrix.blocks, rows, row);
    case Format::kInt8By32:
      return round_in_pairs<8, 32>(x, matrix.blocks, rows, row);
    case Format::kInt6By64:
      return round_in_pairs<6, 64>(x, matrix.blocks, rows, row);
    case Format::kInt4By32:
      return round_in_pairs<4, 32>(x, matrix.blocks, rows, row);
  }
}

template <int kBits, int kBlock, int kRows, int kPanels>
void multiply_tile(const QuantizedMatrix& matrix, const RoundedRows& rows, Index row, Index panel,
                   Ahead ahead, const Output& output) {
  constexpr int kPairs = kGroupPairs<kBits>, kLines = kGroupLines<kBits>;
  constexpr int kVectors = kPanels * kPanelVectors;
  // Each product waits for the one before it in its sum, so a small tile keeps several for each.
  constexpr int kChains = kRows * kVectors > 2 ? 1 : lesser(kPairs, 4);
  const Index panel_bytes = matrix.panel_bytes, blocks = matrix.blocks;
  const uint8_t* const first_line = matrix.levels + panel * panel_bytes;
  const uint8_t* line = first_line;
  Floats totals[kRows * kVectors]{};
  // A long signal is in no cache, and a narrow matrix leaves too little else to do meanwhile.
  for (int i = 0; kRows > 1 && i < kRows * kPanels; ++i) {
    const Index place = (row + i / kPanels) * output.width + (panel + i % kPanels) * kPanel;
    prefetch<3>(output.y, place * sizeof(float));
    if (output.residual) prefetch<3>(output.residual, place * sizeof(float));
  }
  for (Index b = 0; b < blocks; ++b) {
    const RoundedRows::Block* row_blocks = rows.blocks + b * rows.count + row;
    const int16_t* x = rows.levels + (b * rows.count + row) * kBlock;
    const float* scales = matrix.scales + (panel * blocks + b) * kPanel;
    TALKPORT_UNROLL
    for (int p = 0; p < kPanels; ++p) prefetch<2>(scales, (kPanels + p) * blocks * kLine);
    // After each panel's end comes the start of the one that takes its place.
    const Index skip = ahead.offset >= panel_bytes ? (kPanels - 1) * panel_bytes : 0;
    Sums sums[kChains][kRows][kVectors]{};
    TALKPORT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[0][i / kVectors][i % kVectors] = start_sums(row_blocks[i / kVectors].offset);
    }
    for (int group = 0; group < kBlock; group += 2 * kPairs, line += kLines * kLine) {
      TALKPORT_UNROLL
      for (int i = 0; i < kLines; ++i, ahead.offset += ahead.step) {
        TALKPORT_UNROLL
        for (int p = 0; p < kPanels; ++p) {
          prefetch<kRows == 1 ? 3 : 2>(first_line, p * panel_bytes + skip + ahead.offset);
        }
      }
      TALKPORT_UNROLL
      for (int pair = 0; pair < kPairs; ++pair) {
        Ints weights[kVectors];
        TALKPORT_UNROLL
        for (int v = 0; v < kVectors; ++v) {
          const Index place = v / kPanelVectors * panel_bytes + v % kPanelVectors * sizeof(Ints);
          weights[v] = pair_of<kBits>(line + place, pair);
        }
        TALKPORT_UNROLL
        for (int r = 0; r < kRows; ++r) {
          const Ints two = Ints{} + load<int32_t>(x + r * kBlock + group + 2 * pair);
          Sums* chain = sums[pair % kChains][r];
          TALKPORT_UNROLL
          for (int v = 0; v < kVectors; ++v) chain[v] = dot(chain[v], weights[v], two);
        }
      }
    }
    TALKPORT_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      const int r = i / kVectors, v = i % kVectors;
      const float* own = scales + v / kPanelVectors * blocks * kPanel + v % kPanelVectors * kLanes;
      Ints sum{};
      TALKPORT_UNROLL
      for (int chain = 0; chain < kChains; ++chain) sum += finish(sums[chain][r][v]);
      totals[i] = add_block(totals[i], sum, load(own), row_blocks[r].scale);
    }
  }
  store_rows<kVectors>(output, row, kRows, panel * kPanel, totals);
}

// `multiply_tile` for a number of rows that is known only now.
template <int kBits, int kBlock, int kPanels, int kRows = kIntegerTile.rows>
void multiply_rows(Index count, const QuantizedMatrix& matrix, const RoundedRows& rows, Index row,
                   Index panel, Ahead ahead, const Output& output) {
  if constexpr (kRows > 1) {
    if (count < kRows) {
      return multiply_rows<kBits, kBlock, kPanels, kRows - 1>(count, matrix, rows, row, panel,
                                                              ahead, output);
    }
  }
  multiply_tile<kBits, kBlock, kRows, kPanels>(matrix, rows, row, panel, ahead, output);
}

// Bound by arithmetic. The panels stay in the cache for all the rows, and each tile of rows fetches
// its share of the next panels.
template <int kBits, int kBlock, int kPanels>
void multiply_batch(const QuantizedMatrix& matrix, const RoundedRows& rows, Index panel,
                    const Output& output) {
  const Index tiles = (rows.count + kIntegerTile.rows - 1) / kIntegerTile.rows;
  for (Index tile = 0; tile < tiles; ++tile) {
    const Index row = rows.count * tile / tiles, end = rows.count * (tile + 1) / tiles;
    const Ahead ahead = share_of_next(matrix.panel_bytes, tile, tiles);
    multiply_rows<kBits, kBlock, kPanels>(end - row, matrix, rows, row, panel, ahead, output);
  }
}

template <int kBits, int kBlock>
void multiply_panels(const QuantizedMatrix& matrix, const RoundedRows& rows, Span panels,
                     const Output& output) {
  Index panel = panels.first;
  // One row is bound by memory, and a core's own prefetching stops at the end of each page.
  if (rows.count == 1 && prefers_one_stream()) {
    for (constexpr Ahead kAhead{4096, kLine}; panel < panels.end; ++panel) {
      multiply_tile<kBits, kBlock, 1, 1>(matrix, rows, 0, panel, kAhead, output);
    }
  } else if (rows.count == 1) {
    for (constexpr Ahead kAhead{2048, kLine}; panel + kStreams <= panels.end; panel += kStreams) {
      multiply_tile<kBits, kBlock, 1, kStreams>(matrix, rows, 0, panel, kAhead, output);
    }
  }
  for (; panel + kIntegerTile.panels <= panels.end; panel += kIntegerTile.panels) {
    multiply_batch<kBits, kBlock, kIntegerTile.panels>(matrix, rows, panel, output);
  }
  for (; panel < panels.end; ++panel) multiply_batch<kBits, kBlock, 1>(matrix, rows, panel, output);
}

void multiply(const QuantizedMatrix& matrix, const RoundedRows& rows, Span panels,
              const Output& output) {
  switch (matrix.format) {
    case Format::kInt16By96:
      return multiply_panels<16, 96>(matrix, rows, panels, output);
    case Format::kInt8By128:
      return multiply_panels<8, 128>(matrix, rows, panels, output);
    case Format::kInt8By32:
      return multiply_panels<8, 32>(matrix, rows, panels, output);
    case Format::kInt6By64:
      return multiply_panels<6, 64>(matrix, rows, panels, output);
    case Format::kInt4By32:
      return multiply_panels<4, 32>(matrix, rows, panels, output);
  }
}
