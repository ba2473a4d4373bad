// A loaded bundle: from text to chunks of audio, as Python's raw mode does it. Not thread-safe.
#pragma once

#include "engines/engine.h"
#include "runtime/prompt.h"

namespace tp {

class Synthesizer {
 public:
  using OnChunk = std::function<bool(const talkport_chunk&)>;  // false cancels

  Synthesizer(const Path& folder, int threads, int device, Warn warn);

  const Manifest& manifest() const { return bundle_.manifest; }
  // A voice file, with the codec primed where the model goes on from the clip's sound.
  Reference open_voice(const Path& path);
  // TALKPORT_FINISH_NONE if it was cancelled. `reference` is null or from `open_voice`.
  talkport_finish speak(const char* text, const talkport_speak_options& options,
                        const Reference* reference, const OnChunk& on_chunk);

 private:
  Warn warn_;
  Bundle bundle_;
  Prompter prompter_;
  std::unique_ptr<Engine> engine_;
};

}  // namespace tp
