// Streams one utterance's frames of codes through the codec.
#pragma once

#include "engines/engine.h"
#include "runtime/voice.h"

namespace tp {

class CodecStream {
 public:
  // It takes over the codec's state. With a primed `reference`, it may go on from that one's
  // frames.
  CodecStream(Engine& engine, const Manifest& manifest, const Reference* reference = nullptr);

  // The samples that these codes [frames][codebooks] complete. The `last` ones bring out what was
  // held back, too.
  Floats decode(Ints codes, bool last);

 private:
  void decode_piece(const Ints& codes, Floats& samples);

  Engine& engine_;
  const Manifest& manifest_;
  int64_t decoded_ = 0;      // frames so far
  int64_t end_ = INT32_MAX;  // the utterance's length in frames, once that is known
};

}  // namespace tp
