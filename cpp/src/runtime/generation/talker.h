// Runs the talker, and any predictor after it, on some rows of the batch. A row that a call leaves
// out is paused: it keeps its state, and can go on later.
#pragma once

#include "runtime/generation/request.h"

namespace tp {

class Talker {
 public:
  Talker(Engine& engine, const Manifest& manifest);

  // The next piece of a row's prompt. The last piece also samples the first step.
  Call& prefill(int row);
  // Samples once more for each of `rows`, unless its model stops or fails instead.
  Call& step(const std::vector<int>& rows);

  std::vector<Request*> requests;  // by row, or null

 private:
  struct Piece {
    Floats embeds;
    Ints codes;
  };

  Call& run(const std::map<int, Piece>& pieces, int64_t length, bool sample);
  void put_idle(Call& call, int row) const;
  void record(const Call& call, const Names& graphs, int row, bool sample);

  Engine& engine_;
  const Manifest& manifest_;
  const int64_t codebooks_;
};

StageError not_finite(const std::string& stage, int64_t frame);

}  // namespace tp
