// The talker's input for each text token. Only the rows that a prompt needs are read from disk.
#pragma once

#include <mutex>

#include "engines/bundle.h"

namespace tp {

class TextTable {
 public:
  explicit TextTable(const Bundle& bundle);

  // [tokens][width]. A negative token gives zeros.
  Floats look_up(const Ints& tokens) const;

 private:
  const Bundle& bundle_;
  mutable std::mutex mutex_;  // for the file's position
  mutable File file_;
  NpyHeader header_;
};

}  // namespace tp
