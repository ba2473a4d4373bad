// An output that feeds an input shares that input's memory. This is safe because the exporter's
// graphs write such an output only after their last read of the input.
#include "engines/cpu.h"

#include <algorithm>
#include <cstdlib>
#include <future>

#include "engines/cores.h"
#include "engines/kernels.h"
#include "engines/onnx_runtime.h"

namespace tp {
namespace {

// Aligned zeros. From calloc they take memory only once written, as most cache slots never are.
std::shared_ptr<char> zeros(size_t size) {
  constexpr size_t kCacheLine = 64;
  size_t room = size + kCacheLine;
  void* start = std::calloc(room, 1);
  if (!start) {
    throw Error(TALKPORT_OUT_OF_MEMORY,
                {"Cannot reserve a buffer of ", size,
                 " bytes. Load it with a smaller max_batch, or export with a smaller --context."});
  }
  const std::shared_ptr<void> block(start, std::free);
  return {block, static_cast<char*>(std::align(kCacheLine, size, start, room))};
}

// In graphs from before the kernels, ONNX Runtime 1.25 to 1.31 would put the predictor's growing
// cache in a buffer that is too small. Only its Python binding can turn that reuse off.
void check_onnx_runtime(const Bundle& bundle) {
  const std::string version = onnx_runtime_version();
  const int minor = version.rfind("1.", 0) == 0 ? std::atoi(version.c_str() + 2) : 0;
  if (bundle.manifest.kernels || minor < 25 || minor > 31) return;
  throw engine_error({"Bundle ", bundle.folder.u8string(), " is older than the kernels, and ONNX ",
                      "Runtime ", version, " cannot run it. Export it again, or use ONNX Runtime ",
                      "1.24, or 1.32 or later."});
}

class CpuCall : public Call {
 public:
  explicit CpuCall(Extent extent) : extent_(extent) {}

  void add(const GraphSpec& graph, const OnnxSession& session, const Addresses& addresses) {
    for (const TensorSpec& spec : graph.tensors()) {
      host_[spec.buffer()] = {addresses.at(spec.name), static_cast<size_t>(spec.bytes(extent_))};
      specs_.emplace(spec.name, spec);
    }
    launches_.insert(launches_.end(), graph.repeats, session.bind(extent_, addresses));
  }

  void run() override {
    for (const Launch& launch : launches_) launch();
  }

  Array read(const std::string& name) override {
    const TensorSpec& spec = specs_.at(name);
    const Memory& memory = host_.at(spec.buffer());
    return {spec.dtype, spec.sized(extent_), std::string(memory.data, memory.size)};
  }

 private:
  Extent extent_;
  std::map<std::string, TensorSpec> specs_;
  std::vector<Launch> launches_;
};

class CpuEngine : public Engine {
 public:
  CpuEngine(const Bundle& bundle, int threads, int rows, bool kernels)
      : Engine(bundle.manifest, rows, kernels) {
    // A session loads on one thread.
    const auto policy = threads == 1 ? std::launch::deferred : std::launch::async;
    const auto load = [&](const std::string& name) {
      return OnnxSession(bundle, name, threads, {}, kernels);
    };
    std::map<std::string, std::future<OnnxSession>> loading;
    for (const auto& graph : manifest_.graphs)
      loading[graph.first] = std::async(policy, load, graph.first);
    std::map<std::string, int64_t> sizes;
    for (const auto& [name, graph] : manifest_.graphs) {
      sessions_.emplace(name, loading.at(name).get());
      for (const TensorSpec& spec : graph.tensors()) {
        int64_t& size = sizes[spec.buffer()];
        size = std::max(size, largest_bytes(manifest_, name, spec, rows));
      }
    }
    for (const auto& [name, size] : sizes) buffers_[name] = memory_.emplace_back(zeros(size)).get();
  }

  ~CpuEngine() override { calls_.clear(); }

 private:
  std::unique_ptr<Call> make_call(const Names& graphs, int first_row, Extent extent) override {
    auto call = std::make_unique<CpuCall>(extent);
    for (const auto& name : graphs) {
      const GraphSpec& graph = manifest_.graphs.at(name);
      Addresses addresses;
      for (const TensorSpec& spec : graph.tensors())
        addresses[spec.name] = buffers_.at(spec.buffer()) + row_offset(manifest_, spec, first_row);
      call->add(graph, sessions_.at(name), addresses);
    }
    return call;
  }

  char* buffer(const std::string& name) override { return buffers_.at(name); }
  void zero(char* address, size_t size) override { std::fill_n(address, size, 0); }
  void copy(char* to, const char* from, size_t size) override { std::copy_n(from, size, to); }

  std::vector<std::shared_ptr<char>> memory_;
  Addresses buffers_;
  std::map<std::string, OnnxSession> sessions_;
};

}  // namespace

std::unique_ptr<Engine> open_cpu_engine(const Bundle& bundle, int threads, int rows,
                                        const Warn& warn) {
  check_onnx_runtime(bundle);
  return std::make_unique<CpuEngine>(bundle, threads > 0 ? threads : default_threads(), rows,
                                     uses_kernels(bundle.manifest, warn));
}

}  // namespace tp
