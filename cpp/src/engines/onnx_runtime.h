// What the CPU and CUDA back ends share of ONNX Runtime: sessions and bindings. This goes through
// its C API, as the C++ header would double the library's compile time.
#pragma once

#include <functional>
#include <memory>

#include "engines/bundle.h"

struct OrtEnv;
struct OrtSession;

namespace tp {

using Addresses = std::map<std::string, char*>;  // by tensor name
using Launch = std::function<void()>;
using Settings = std::map<std::string, std::string>;

// Of the library that was loaded, such as "1.32.0".
std::string onnx_runtime_version();

// The outputs of a bundle's encoder for these samples. It is loaded for this one run, on the CPU.
Arrays run_encoder(const Bundle& bundle, const Floats& audio, int threads);

class OnnxSession {
 public:
  // With no `cuda` settings it runs on the CPU. For `threads`, 0 is ONNX Runtime's own choice.
  OnnxSession(const Bundle& bundle, const std::string& graph, int threads,
              const Settings& cuda = {}, bool kernels = false);

  // One run over memory on the session's device, which must outlive the result.
  Launch bind(Extent extent, const Addresses& addresses, const Settings& run_settings = {}) const;

 private:
  std::string name_;
  const GraphSpec& graph_;
  int device_;  // -1 is the CPU
  std::shared_ptr<OrtEnv> environment_;
  std::shared_ptr<OrtSession> session_;
};

}  // namespace tp
