// Caches are updated in place. Any other output that feeds an input is written beside it and copied
// over, since a GPU runs nodes in no fixed order. This also makes a launch safe to repeat, as ONNX
// Runtime does before it captures one.
#include "engines/gpu/executor.h"

#include <algorithm>
#include <utility>

namespace tp {
namespace {

constexpr size_t kAlignment = 256;

bool travels(const TensorSpec& spec) { return spec.role == Role::kHost && spec.feeds.empty(); }

bool in_place(const TensorSpec& spec) { return spec.role == Role::kCache && !spec.feeds.empty(); }

// A call's host tensors, laid end to end: what the host writes, and then what it reads.
struct Packing {
  Packing(const Manifest& manifest, const Names& graphs, Extent extent) {
    std::map<std::string, size_t> inputs, outputs;
    for (const std::string& name : graphs) {
      const GraphSpec& graph = manifest.graphs.at(name);
      for (const TensorSpec& spec : graph.inputs) {
        if (travels(spec) && !outputs.count(spec.name)) inputs[spec.name] = spec.bytes(extent);
      }
      for (const TensorSpec& spec : graph.outputs) {
        if (travels(spec)) outputs[spec.name] = spec.bytes(extent);
      }
    }
    add(inputs);
    middle = end;
    add(outputs);
  }

  void add(const std::map<std::string, size_t>& sizes) {
    for (const auto& [name, size] : sizes) {
      offsets[name] = end;
      end += (size + kAlignment - 1) / kAlignment * kAlignment;
    }
  }

  std::map<std::string, size_t> offsets;
  size_t middle = 0, end = 0;
};

struct Buffers {
  Addresses resident;
  char* pinned;
  char* mirror;  // the same bytes on the device
};

class GpuCall : public Call {
 public:
  GpuCall(const Manifest& manifest, const Names& graphs, Extent extent, const Buffers& buffers,
          Device& device, Backend& backend, Warn& warn)
      : device_(device), extent_(extent), warn_(warn) {
    const bool frequent = extent.length == 1 || graphs.front() == "codec";
    const Packing packing(manifest, graphs, extent);
    queue_copy(buffers.mirror, buffers.pinned, packing.middle);
    for (const std::string& name : graphs) {
      const GraphSpec& graph = manifest.graphs.at(name);
      Binding binding{name, name == "predictor" ? 1 : extent, {}, frequent};
      for (const TensorSpec& spec : graph.tensors()) {
        char*& address = binding.addresses[spec.name];
        if (travels(spec)) {
          const size_t offset = packing.offsets.at(spec.name);
          address = buffers.mirror + offset;
          host_[spec.name] = {buffers.pinned + offset, static_cast<size_t>(spec.bytes(extent))};
        } else {
          address = buffers.resident.at(in_place(spec) ? spec.feeds : spec.name);
        }
        places_.try_emplace(spec.name, spec, address);
      }
      queue_graph(graph, binding.addresses, backend.prepare(binding));
    }
    queue_copy(buffers.pinned + packing.middle, buffers.mirror + packing.middle,
               packing.end - packing.middle);
    to_capture_ = frequent && backend.capturable();
  }

  void run() override {
    const auto enqueue = [this] {
      for (const Launch& step : work_) step();
    };
    device_.make_current();
    enqueue();
    device_.synchronize();
    if (!std::exchange(to_capture_, false)) return;
    try {
      work_ = {device_.capture(enqueue)};  // that run was the warm-up that it needs
    } catch (const Error& error) {
      const Warn once = std::exchange(warn_, [](const std::string&) {});
      once(join({"A CUDA graph cannot be recorded, so launches will cost more. ", error.what()}));
    }
  }

  Array read(const std::string& name) override {
    const auto& [spec, address] = places_.at(name);
    Array array{spec.dtype, spec.sized(extent_), std::string(spec.bytes(extent_), 0)};
    device_.copy(array.bytes.data(), address, array.bytes.size());
    device_.synchronize();
    return array;
  }

 private:
  void queue_copy(char* to, const char* from, size_t size) {
    work_.push_back([this, to, from, size] { device_.copy(to, from, size); });
  }

  void queue_graph(const GraphSpec& graph, const Addresses& at, const Launch& launch) {
    for (int64_t i = 0; i < graph.repeats; ++i) {
      work_.push_back(launch);
      for (const TensorSpec& spec : graph.outputs) {
        if (spec.feeds.empty() || in_place(spec)) continue;
        queue_copy(at.at(spec.feeds), at.at(spec.name), spec.bytes(extent_));
      }
    }
  }

  Device& device_;
  Extent extent_;
  Warn& warn_;
  bool to_capture_ = false;
  std::map<std::string, std::pair<TensorSpec, char*>> places_;
  std::vector<Launch> work_;
};

class GpuEngine : public Engine {
 public:
  GpuEngine(const Manifest& manifest, std::unique_ptr<Device> device, const OpenBackend& open,
            Warn warn)
      : Engine(manifest),
        device_(std::move(device)),
        backend_(open(*device_)),
        warn_(std::move(warn)) {
    const Limits& limits = manifest.limits;
    pages_ = manifest.paging ? manifest.paging->span_for(limits.context) : 1;
    for (const auto& [name, graph] : manifest.graphs) {
      for (const TensorSpec& spec : graph.tensors()) {
        if (travels(spec) || in_place(spec) || buffers_.resident.count(spec.name)) continue;
        const int64_t size = spec.bytes({std::max(limits.max_prefill, limits.max_chunk), pages_});
        buffers_.resident[spec.name] = device_->allocate(size);
      }
    }
    const size_t size =
        std::max(Packing(manifest, manifest.frame_graphs(), {limits.max_prefill, pages_}).end,
                 Packing(manifest, {"codec"}, limits.max_chunk).end);
    buffers_.pinned = device_->allocate_pinned(size);
    buffers_.mirror = device_->allocate(size);
  }

  ~GpuEngine() override {
    try {
      device_->make_current();
      device_->synchronize();
    } catch (const Error&) {  // a device that has failed is freed all the same
    }
    calls_.clear();
  }

 private:
  // The codec has kernels for 1, 2, 4 frames and so on.
  int64_t padded(const Names& graphs, int64_t length) const override {
    if (graphs.front() != "codec") return length;
    int64_t bucket = 1;
    while (bucket < length) bucket *= 2;
    return std::min(bucket, manifest_.limits.max_chunk);
  }

  std::unique_ptr<Call> make_call(const Names& graphs, Extent extent) override {
    device_->make_current();
    return std::make_unique<GpuCall>(manifest_, graphs, extent, buffers_, *device_, *backend_,
                                     warn_);
  }

  void zero(const TensorSpec& spec) override {
    device_->make_current();
    device_->zero(buffers_.resident.at(spec.name), spec.bytes({1, pages_}));
  }

  void read(const TensorSpec& spec, char* to) override {
    copy_now(to, buffers_.resident.at(spec.name), spec.bytes(1));
  }

  void write(const TensorSpec& spec, const char* from) override {
    copy_now(buffers_.resident.at(spec.name), from, spec.bytes(1));
  }

  void copy_now(char* to, const char* from, size_t size) {
    device_->make_current();
    device_->copy(to, from, size);
    device_->synchronize();
  }

  std::unique_ptr<Device> device_;
  std::unique_ptr<Backend> backend_;
  Warn warn_;
  int64_t pages_;  // that one stream can come to span
  Buffers buffers_{};
};

}  // namespace

std::unique_ptr<Engine> open_gpu_engine(const Bundle& bundle, std::unique_ptr<Device> device,
                                        const OpenBackend& open_backend, const Warn& warn) {
  const std::string& precision = bundle.manifest.precision;
  if (precision == "fp8" && device->gpu.capability < std::array<int64_t, 2>{8, 9}) {
    throw engine_error({device->gpu.name, " has no fp8, which needs compute capability 8.9. ",
                        "Export with another --precision."});
  }
  if ((precision == "bf16" || precision == "int8") && device->gpu.capability[0] < 8) {
    throw engine_error({device->gpu.name, " has no bf16, which the precision ", precision,
                        " computes in. Export with --precision fp16."});
  }
  return std::make_unique<GpuEngine>(bundle.manifest, std::move(device), open_backend, warn);
}

}  // namespace tp
