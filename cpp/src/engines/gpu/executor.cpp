// Caches are updated in place. Any other output that feeds an input is written beside it and copied
// over, since a GPU runs nodes in no fixed order. This also makes a launch safe to repeat, as ONNX
// Runtime does before it captures one.
#include "engines/gpu/executor.h"

#include <algorithm>
#include <utility>

#include "engines/gpu/records.h"

namespace tp {
namespace {

constexpr size_t kAlignment = 256;
// Each row has a whole context of pages to itself, and the profiles admit four of those.
constexpr int kMostRows = 4;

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
  Addresses aligned;  // for one row of each state, whose own place may not be
  char* pinned;
  char* mirror;  // the same bytes on the device
};

class GpuCall : public Call {
 public:
  GpuCall(const Manifest& manifest, const Names& graphs, int first_row, Extent extent,
          const Buffers& buffers, Device& device, Backend& backend, Warn& warn)
      : device_(device), extent_(extent), warn_(warn) {
    const bool frequent = extent.length == 1 || graphs.front() == "codec";
    const Packing packing(manifest, graphs, extent);
    queue_copy(buffers.mirror, buffers.pinned, packing.middle);
    for (const std::string& name : graphs) {
      const GraphSpec& graph = manifest.graphs.at(name);
      Binding binding{name, extent, {}, frequent};
      if (name == "predictor") binding.extent.length = 1;
      Addresses homes;  // where each tensor lies between calls
      for (const TensorSpec& spec : graph.tensors()) {
        char*& address = binding.addresses[spec.name];
        if (travels(spec)) {
          const size_t offset = packing.offsets.at(spec.name);
          address = homes[spec.name] = buffers.mirror + offset;
          host_[spec.name] = {buffers.pinned + offset, static_cast<size_t>(spec.bytes(extent))};
        } else if (spec.feeds.empty() || in_place(spec)) {
          const size_t offset = row_offset(manifest, spec, first_row);
          address = homes[spec.name] = buffers.resident.at(spec.buffer()) + offset;
          if (spec.role == Role::kState && offset % kAlignment)
            address = buffers.aligned.at(spec.name);
        } else {
          address = buffers.resident.at(spec.name);
        }
        places_.try_emplace(spec.name, spec, address);
      }
      queue_graph(graph, binding.addresses, homes, backend.prepare(binding));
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

  void queue_graph(const GraphSpec& graph, const Addresses& at, const Addresses& homes,
                   const Launch& launch) {
    for (int64_t i = 0; i < graph.repeats; ++i) {
      for (const auto& [name, home] : homes) {
        if (at.at(name) != home) queue_copy(at.at(name), home, graph.find(name)->bytes(extent_));
      }
      work_.push_back(launch);
      for (const TensorSpec& spec : graph.outputs) {
        if (spec.feeds.empty() || in_place(spec)) continue;
        queue_copy(homes.at(spec.feeds), at.at(spec.name), spec.bytes(extent_));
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

// The device's own buffers: all but what travels, and what is updated in place.
std::map<std::string, int64_t> resident_sizes(const Manifest& manifest, int rows) {
  std::map<std::string, int64_t> sizes;
  for (const auto& [name, graph] : manifest.graphs) {
    for (const TensorSpec& spec : graph.tensors()) {
      if (travels(spec) || in_place(spec)) continue;
      sizes[spec.name] = std::max(sizes[spec.name], largest_bytes(manifest, name, spec, rows));
    }
  }
  return sizes;
}

// The profiles are for 1, 2, 4 rows and so on, up to the bundle's largest batch.
int batch_within(const Manifest& manifest, int rows) {
  if (manifest.paging)
    rows = std::min<int64_t>(rows, manifest.paging->pages / manifest.pages_per_row());
  rows = std::min(rows, kMostRows);
  return rows == 3 && manifest.limits.max_batch > 3 ? 2 : rows;
}

// The most rows that fit, before anything is allocated. CUDA's own share comes on top.
int rows_that_fit(const Bundle& bundle, Device& device, int rows) {
  constexpr double kHeadroom = 1e9;  // bytes, which only a single row may take from
  const Manifest& manifest = bundle.manifest;
  double weights = 0, buffers = 0, scratch = 0;
  for (const auto& [name, graph] : manifest.graphs) {
    for (const auto& [file, record] : manifest.files) {
      if (file.rfind(graph.file, 0) == 0) weights += record.size;
    }
    scratch = std::max<double>(scratch, scratch_bytes(bundle, name));
  }
  const std::optional<size_t> free = device.free_memory();
  for (; rows > 0; --rows) {
    rows = batch_within(manifest, rows), buffers = 0;
    for (const auto& [name, size] : resident_sizes(manifest, rows)) buffers += size;
    if (!free || weights + buffers + scratch + (rows > 1 ? kHeadroom : 0) <= *free) return rows;
  }
  const auto megabytes = [](double size) { return static_cast<int64_t>(size / 1e6 + 0.5); };
  // Scratch is reserved for an engine's largest batch, though this library runs only a few rows.
  const char* advice = weights + buffers < *free
                           ? "`talkport build --max-batch 1` needs the least scratch."
                           : "Export with a narrower --precision, such as int8 or int4 for "
                             "tensorrt, or a smaller --context.";
  throw Error(TALKPORT_OUT_OF_MEMORY,
              {bundle.folder.u8string(), " needs ", megabytes(weights + buffers + scratch),
               " MB of GPU memory, of which ", megabytes(weights), " are weights, but ",
               device.gpu.name, " has ", megabytes(*free), " MB free. ", advice});
}

class GpuEngine : public Engine {
 public:
  GpuEngine(const Manifest& manifest, std::unique_ptr<Device> device, const OpenBackend& open,
            int rows, Warn warn)
      : Engine(manifest, rows, false),
        device_(std::move(device)),
        backend_(open(*device_)),
        warn_(std::move(warn)) {
    const Limits& limits = manifest.limits;
    for (const auto& [name, size] : resident_sizes(manifest, rows)) {
      buffers_.resident[name] = device_->allocate(size);
    }
    for (const std::string& name : manifest.frame_graphs()) {
      for (const TensorSpec& spec : manifest.graphs.at(name).inputs) {
        if (spec.role == Role::kState)
          buffers_.aligned[spec.name] = device_->allocate(spec.bytes(1));
      }
    }
    const Extent prefill = manifest.extent_for(limits.max_prefill, limits.context);
    const Extent step = manifest.extent_for(1, limits.context, rows);
    const size_t size = std::max({Packing(manifest, manifest.frame_graphs(), prefill).end,
                                  Packing(manifest, manifest.frame_graphs(), step).end,
                                  Packing(manifest, {"codec"}, limits.max_chunk).end});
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
  int64_t padded_chunk(int64_t length) const override {
    int64_t bucket = 1;
    while (bucket < length) bucket *= 2;
    return std::min(bucket, manifest_.limits.max_chunk);
  }

  Rows covering(Rows wanted) const override {
    if (wanted.count == 1) return wanted;
    return {0, wanted.first + wanted.count == 2 ? 2 : rows()};
  }

  std::unique_ptr<Call> make_call(const Names& graphs, int first_row, Extent extent) override {
    device_->make_current();
    return std::make_unique<GpuCall>(manifest_, graphs, first_row, extent, buffers_, *device_,
                                     *backend_, warn_);
  }

  char* buffer(const std::string& name) override { return buffers_.resident.at(name); }

  void zero(char* address, size_t size) override {
    device_->make_current();
    device_->zero(address, size);
  }

  void copy(char* to, const char* from, size_t size) override {
    device_->make_current();
    device_->copy(to, from, size);
    device_->synchronize();
  }

  std::unique_ptr<Device> device_;
  std::unique_ptr<Backend> backend_;
  Warn warn_;
  Buffers buffers_{};
};

}  // namespace

std::unique_ptr<Engine> open_gpu_engine(const Bundle& bundle, std::unique_ptr<Device> device,
                                        const OpenBackend& open_backend, int rows,
                                        const Warn& warn) {
  const std::string& precision = bundle.manifest.precision;
  if (precision == "fp8" && device->gpu.capability < std::array<int64_t, 2>{8, 9}) {
    throw engine_error({device->gpu.name, " has no fp8, which needs compute capability 8.9. ",
                        "Export with another --precision."});
  }
  if ((precision == "bf16" || precision == "int8" || precision == "int4") &&
      device->gpu.capability[0] < 8) {
    throw engine_error({device->gpu.name, " has no bf16, which the precision ", precision,
                        " computes in. Export with --precision fp16."});
  }
  rows = rows_that_fit(bundle, *device, rows);
  return std::make_unique<GpuEngine>(bundle.manifest, std::move(device), open_backend, rows, warn);
}

}  // namespace tp
