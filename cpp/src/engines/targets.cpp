#include <algorithm>

#include "engines/cpu.h"
#include "engines/gpu/backends.h"

namespace tp {

std::unique_ptr<Engine> open_engine(const Bundle& bundle, const talkport_load_options& options,
                                    const Warn& warn) {
  const int threads = options.threads, device = options.device;
  constexpr int kMaxThreads = 1024;
  if (threads != TALKPORT_DEFAULT && (threads < 1 || threads > kMaxThreads)) {
    throw input_error({"threads is ", threads, ", but it must be from 1 to ", kMaxThreads, "."});
  }
  if (device != TALKPORT_DEFAULT && device < 0) {
    throw input_error({"device is ", device, ", but it must be 0 or more."});
  }
  if (options.max_batch != TALKPORT_DEFAULT && options.max_batch < 1) {
    throw input_error({"max_batch is ", options.max_batch, ", but it must be 1 or more."});
  }
  int rows = static_cast<int>(bundle.manifest.limits.max_batch);
  if (options.max_batch != TALKPORT_DEFAULT) rows = std::min(rows, options.max_batch);
  const std::string& target = bundle.manifest.target;
  if (target == "cpu") {
    if (device == TALKPORT_DEFAULT) return open_cpu_engine(bundle, threads, rows, warn);
    throw input_error(
        {"GPU ", device, " was asked for, but ", bundle.folder.u8string(),
         " was exported for the CPU. Export with --target tensorrt or --target cuda."});
  }
  if (threads != TALKPORT_DEFAULT) warn("This bundle runs on a GPU, so threads is ignored.");
  OpenBackend open_backend;
#ifdef TALKPORT_CUDA
  if (target == "cuda")
    open_backend = [&](Device& gpu) { return open_onnx_cuda(bundle, gpu, warn); };
#ifdef TALKPORT_TENSORRT
  if (target == "tensorrt") open_backend = [&](Device& gpu) { return open_tensorrt(bundle, gpu); };
#endif
  if (open_backend) {
    return open_gpu_engine(bundle, open_cuda_device(device < 0 ? 0 : device), open_backend, rows,
                           warn);
  }
#endif
  throw engine_error({bundle.folder.u8string(), " was exported for ", target,
                      ", which this library was built without. Build it with -DTALKPORT_",
                      target == "cuda" ? "CUDA" : "TENSORRT", "=ON, or export with --target cpu."});
}

}  // namespace tp
