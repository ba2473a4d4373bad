// What only a build with TALKPORT_CUDA has.
#pragma once

#include "engines/gpu/executor.h"

namespace tp {

std::unique_ptr<Device> open_cuda_device(int index);
std::unique_ptr<Backend> open_onnx_cuda(const Bundle& bundle, Device& device, const Warn& warn);
std::unique_ptr<Backend> open_tensorrt(const Bundle& bundle, Device& device);  // TALKPORT_TENSORRT

}  // namespace tp
