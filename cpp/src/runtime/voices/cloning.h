// From a clip to the reference that a request goes on from.
#pragma once

#include "engines/bundle.h"
#include "runtime/voices/voice.h"

namespace tp {

struct Clip {
  const float* samples;  // mono
  size_t count;
  int64_t rate;
};

// A clip that could not give a voice is refused. `transcript` may be null. The codec is not primed.
Reference clone_voice(const Bundle& bundle, Clip clip, const char* transcript, int threads);

}  // namespace tp
