// Launches a bundle's TensorRT engines.
//
// A CUDA graph freezes its context, so each frequent call has contexts of its own. Prefill shares
// one for each engine. They all queue on one stream, and so can share one scratch buffer.
#include <NvInferRuntime.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "engines/gpu/backends.h"
#include "engines/gpu/records.h"

namespace tp {
namespace {

// TensorRT reports failure as null or false, and logs the cause.
class ErrorLog : public nvinfer1::ILogger {
 public:
  void log(Severity severity, const char* message) noexcept override {
    const std::lock_guard lock(mutex_);
    if (severity <= Severity::kERROR && first_.empty()) first_ = first_line(message);
  }

  std::string take() {
    const std::lock_guard lock(mutex_);
    return first_.empty() ? "it gave no reason" : std::exchange(first_, {});
  }

 private:
  std::mutex mutex_;
  std::string first_;
};

ErrorLog& error_log() {
  static ErrorLog log;  // TensorRT keeps the first logger that it is given
  return log;
}

void check_tensorrt(bool succeeded, const char* action, const std::string& subject) {
  if (succeeded) return;
  throw engine_error({"TensorRT could not ", action, " ", subject, ": ", error_log().take(), "."});
}

nvinfer1::DataType tensorrt_type(DType dtype) {
  using Type = nvinfer1::DataType;
  constexpr Type kTypes[] = {Type::kFLOAT, Type::kHALF, Type::kBF16, Type::kINT32};
  return kTypes[static_cast<int>(dtype)];
}

class TensorRTBackend : public Backend {
  using Context = std::shared_ptr<nvinfer1::IExecutionContext>;

 public:
  TensorRTBackend(const Bundle& bundle, Device& device)
      : bundle_(bundle),
        stream_(static_cast<cudaStream_t>(device.stream)),
        runtime_(nvinfer1::createInferRuntime(error_log())) {
    check_tensorrt(runtime_ != nullptr, "start", "its runtime");
    for (const auto& [name, graph] : bundle.manifest.graphs) {
      load(name, graph, device);
      scratch_size_ = std::max(scratch_size_, engines_.at(name)->getDeviceMemorySizeV2());
    }
    scratch_ = device.allocate(scratch_size_);
  }

  Launch prepare(const Binding& binding) override {
    const int profile = choose_profile(bundle_.manifest.graphs.at(binding.graph), binding.extent);
    Context& context = binding.frequent ? own_contexts_.emplace_back()
                                        : shared_contexts_[{binding.graph, profile}];
    if (!context) context = make_context(binding.graph, profile);
    point(*context, binding);
    return [this, binding, context = context.get()] {
      if (!binding.frequent) point(*context, binding);
      check_tensorrt(context->enqueueV3(stream_), "run the", binding.graph);
    };
  }

  bool capturable() const override { return true; }

 private:
  void load(const std::string& name, const GraphSpec& graph, const Device& device) {
    const std::string version =
        join({"TensorRT ", getInferLibMajorVersion(), ".", getInferLibMinorVersion(), ".",
              getInferLibPatchVersion(), ".", getInferLibBuildVersion()});
    const Path path = checked_engine(bundle_, name, version, device);
    const auto bytes =
        bundle_.reading(name + ".engine", [&] { return File(path).read_all(INT64_MAX); });
    auto& engine = engines_[name];
    engine.reset(runtime_->deserializeCudaEngine(bytes.data(), bytes.size()));
    if (!engine) {
      throw engine_needs_rebuild(bundle_, name, device, "does not load: " + error_log().take());
    }
    for (const TensorSpec& spec : graph.outputs) {
      if (spec.role != Role::kCache) continue;
      const char* aliased = engine->getAliasedInputTensor(spec.name.c_str());
      if (!aliased || spec.feeds != aliased) {
        throw engine_needs_rebuild(bundle_, name, device,
                                   "does not update " + spec.feeds + " in place");
      }
    }
  }

  Context make_context(const std::string& graph, int profile) {
    const Context context(engines_.at(graph)->createExecutionContext(
        nvinfer1::ExecutionContextAllocationStrategy::kUSER_MANAGED));
    check_tensorrt(context != nullptr, "make a context for the", graph);
    check_tensorrt(context->setOptimizationProfileAsync(profile, stream_),
                   "select a profile of the", graph);
    context->setNvtxVerbosity(nvinfer1::ProfilingVerbosity::kLAYER_NAMES_ONLY);  // more is slow
    context->setDeviceMemoryV2(scratch_, scratch_size_);
    return context;
  }

  void point(nvinfer1::IExecutionContext& context, const Binding& binding) const {
    const GraphSpec& graph = bundle_.manifest.graphs.at(binding.graph);
    for (const TensorSpec& spec : graph.inputs) {
      const Shape shape = spec.sized(binding.extent);
      nvinfer1::Dims dims{};
      dims.nbDims = static_cast<int32_t>(std::min<size_t>(shape.size(), dims.MAX_DIMS));
      std::copy_n(shape.begin(), dims.nbDims, dims.d);
      check_tensorrt(context.setInputShape(spec.name.c_str(), dims), "size", spec.name);
    }
    for (const TensorSpec& spec : graph.tensors()) {
      // TensorRT takes a bare address, so it cannot know that a buffer is too small.
      const char* name = spec.name.c_str();
      const nvinfer1::Dims dims = context.getTensorShape(name);
      if (Shape(dims.d, dims.d + std::max(dims.nbDims, 0)) != spec.sized(binding.extent) ||
          context.getEngine().getTensorDataType(name) != tensorrt_type(spec.dtype)) {
        throw bundle_.damaged(kManifestFile, spec.name + " is not as its engine has it");
      }
      check_tensorrt(context.setTensorAddress(name, binding.addresses.at(spec.name)), "bind",
                     spec.name);
    }
  }

  const Bundle& bundle_;
  cudaStream_t stream_;
  char* scratch_ = nullptr;
  int64_t scratch_size_ = 1;
  // TensorRT's objects must go in the reverse of this order.
  std::unique_ptr<nvinfer1::IRuntime> runtime_;
  std::map<std::string, std::unique_ptr<nvinfer1::ICudaEngine>> engines_;
  std::map<std::pair<std::string, int>, Context> shared_contexts_;
  std::vector<Context> own_contexts_;
};

}  // namespace

std::unique_ptr<Backend> open_tensorrt(const Bundle& bundle, Device& device) {
  return std::make_unique<TensorRTBackend>(bundle, device);
}

}  // namespace tp
