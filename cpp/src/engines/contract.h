#pragma once

#include "engines/manifest.h"

namespace tp {

// Throws Malformed unless the graphs' tensors are as docs/formats.md has them. The engines and the
// frame loop size every buffer and every copy by this agreement.
void check_contract(const Manifest& manifest);

}  // namespace tp
