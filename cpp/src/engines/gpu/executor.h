// Runs a bundle's graphs on a GPU. A call is one upload, its launches, one download and one wait.
#pragma once

#include "engines/engine.h"
#include "engines/gpu/device.h"

namespace tp {

// One graph at one size.
struct Binding {
  std::string graph;
  Extent extent;
  Addresses addresses;
  bool frequent;  // worth a CUDA graph; prefill, with its many lengths, is not
};

// What executes single graphs: TensorRT or ONNX Runtime.
class Backend {
 public:
  virtual ~Backend() = default;
  virtual Launch prepare(const Binding& binding) = 0;
  // Whether the executor may record its launches in a CUDA graph.
  virtual bool capturable() const = 0;
};

using OpenBackend = std::function<std::unique_ptr<Backend>(Device&)>;

// It has at most `rows`: no more than 4, and fewer where the card's memory is short.
std::unique_ptr<Engine> open_gpu_engine(const Bundle& bundle, std::unique_ptr<Device> device,
                                        const OpenBackend& open_backend, int rows,
                                        const Warn& warn);

}  // namespace tp
