// The threads that share a caller's operators, and read the next weights in between.
//
// A step is hundreds of matmuls that each wait for memory. While the caller goes from one to the
// next, ONNX Runtime's own threads would only spin, and leave memory idle for a seventh of the
// step.
#pragma once

#include <functional>
#include <memory>
#include <unordered_map>

#include "routines.h"

namespace tp::kernels {

class Team {
 public:
  // The calling thread's own, which ends with it or after a long rest. `threads` counts the caller.
  static Team& of_this_thread(Index threads);

  explicit Team(Index threads);
  ~Team();

  // Calls `task` with each number below `count`, and then throws what any of them threw.
  // Each thread starts on an equal run of the numbers.
  void share(Index count, const std::function<void(Index)>& task);

  // The next tasks will read these bytes in order. What followed them last time likely will again.
  void announce(const void* weights, Index bytes);

 private:
  struct Bytes {
    uintptr_t start = 0;  // only ever prefetched, so it may have been unmapped
    Index count = 0;
  };
  class Board;

  std::shared_ptr<Board> board_;
  std::unordered_map<uintptr_t, Bytes> followers_;
  uintptr_t latest_ = 0;
  Bytes expected_;
};

}  // namespace tp::kernels
