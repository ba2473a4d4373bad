// What each TensorRT engine was built from and for. An engine file itself is opaque.
#pragma once

#include "engines/gpu/device.h"

namespace tp {

// The graph's engine file, if its record says that it suits this TensorRT, such as
// "TensorRT 10.15.1.29", and this GPU.
Path checked_engine(const Bundle& bundle, const std::string& graph, const std::string& tensorrt,
                    const Device& device);

// What its record says of an engine, or 0.
int64_t scratch_bytes(const Bundle& bundle, const std::string& graph);

// `problem` follows "The talker engine".
Error engine_needs_rebuild(const Bundle& bundle, const std::string& graph, const Device& device,
                           const std::string& problem);

// Of the profiles that admit this batch and length, the one tuned for the nearest batch.
int choose_profile(const GraphSpec& graph, Extent extent);

}  // namespace tp
