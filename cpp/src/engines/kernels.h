// Whether a bundle runs on the operators in kernels/, which are compiled into this library. A graph
// defines each of them as an ONNX function too, so it also runs without them, only slower.
#pragma once

#include "engines/manifest.h"
#include "errors.h"

namespace tp {

// A process is told once of a slower path. A TALKPORT_KERNELS that cannot be met is an error.
bool uses_kernels(const Manifest& manifest, const Warn& warn);

}  // namespace tp
