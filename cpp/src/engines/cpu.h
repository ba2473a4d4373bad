#pragma once

#include "engines/engine.h"

namespace tp {

// ONNX Runtime's CPU provider, with every tensor bound to a fixed buffer.
std::unique_ptr<Engine> open_cpu_engine(const Bundle& bundle, int threads, int rows,
                                        const Warn& warn);

}  // namespace tp
