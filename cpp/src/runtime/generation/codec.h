// Streams one utterance's frames of codes through the codec.
#pragma once

#include "engines/engine.h"
#include "runtime/voices/voice.h"

namespace tp {

class CodecStream {
 public:
  // It goes on from the frames of a `reference` that has a codec's state.
  CodecStream(Engine& engine, const Manifest& manifest, const Reference* reference = nullptr);

  // The samples that these codes [frames][codebooks] complete. The `last` ones bring out what was
  // held back, too.
  Floats decode(Ints codes, bool last);
  Arrays state() const;  // after at least one frame

 private:
  void decode_piece(const Ints& codes, Floats& samples);

  Engine& engine_;
  const Manifest& manifest_;
  std::shared_ptr<Arrays> state_;
  int64_t decoded_ = 0;      // frames so far
  int64_t end_ = INT32_MAX;  // the utterance's length in frames, once that is known
};

}  // namespace tp
