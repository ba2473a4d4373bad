// The GPU executor and the self-check on a stand-in device, with ONNX Runtime's CPU provider for
// kernels. As on a GPU, work happens only at a synchronise, and host code cannot rely on fresh
// memory.
#include <algorithm>
#include <cstdlib>
#include <utility>

#include "engines/gpu/executor.h"
#include "engines/gpu/records.h"
#include "engines/gpu/worker.h"
#include "probe.h"
#include "runtime/stream.h"
#include "talkport.hpp"

namespace probe {
namespace {

class SimulatedDevice : public tp::Device {
 public:
  SimulatedDevice() { gpu = {"Simulated", {8, 9}}; }

  void make_current() override {}
  std::optional<size_t> free_memory() override { return free_bytes; }
  char* allocate(size_t size) override {
    char* address = allocate_pinned(size);
    queue.push_back([=] { std::fill_n(address, size, 0); });
    return address;
  }
  char* allocate_pinned(size_t size) override {
    void* address = nullptr;
    if (posix_memalign(&address, 256, size)) throw std::bad_alloc();
    memory_.emplace_back(address, std::free);
    return std::fill_n(static_cast<char*>(address), size, '\xff') - size;  // NaN
  }
  void zero(char* address, size_t size) override {
    if (!keeps_state) queue.push_back([=] { std::fill_n(address, size, 0); });
  }
  void copy(char* to, const char* from, size_t size) override {
    queue.push_back([=] { std::copy_n(from, size, to); });
  }
  void synchronize() override {
    for (const tp::Launch& work : std::exchange(queue, {})) work();
  }
  tp::Launch capture(const tp::Launch& enqueue) override {
    if (refuses_capture) throw tp::engine_error({"The capture was refused."});
    ++captures;
    enqueue();
    return [this, recorded = std::exchange(queue, {})] { tp::append(queue, recorded); };
  }

  std::vector<tp::Launch> queue;
  int captures = 0;
  tp::Ints batches;     // of the talker's steps
  std::string swapped;  // an input whose first two rows trade places
  size_t free_bytes = 0;
  bool refuses_capture = false, keeps_state = false;

 private:
  std::vector<std::shared_ptr<void>> memory_;
};

class SimulatedBackend : public tp::Backend {
 public:
  SimulatedBackend(const tp::Bundle& bundle, SimulatedDevice& device)
      : bundle_(bundle), device_(device) {
    for (const auto& graph : bundle.manifest.graphs)
      sessions_.try_emplace(graph.first, bundle, graph.first, 1);
  }

  tp::Launch prepare(const tp::Binding& binding) override {
    const tp::GraphSpec& graph = bundle_.manifest.graphs.at(binding.graph);
    for (const auto& [name, address] : binding.addresses) {
      if (reinterpret_cast<uintptr_t>(address) % 256)
        throw tp::engine_error({name, " is not aligned."});
    }
    if (!graph.profiles.empty()) {
      const tp::Profile& profile = graph.profiles[tp::choose_profile(graph, binding.extent)];
      const auto outside = [](const auto& sizes, int64_t size) {
        return sizes && (size < (*sizes)[0] || size > (*sizes)[2]);
      };
      if (outside(profile.pages, binding.extent.pages) ||
          outside(profile.span, binding.extent.span))
        throw tp::engine_error({"The pages are outside the profile."});
    }
    const tp::Launch launch = sessions_.at(binding.graph).bind(binding.extent, binding.addresses);
    const tp::Launch work = [this, launch, binding] {
      if (binding.graph == "talker" && binding.frequent)
        device_.batches.push_back(binding.extent.batch);
      if (binding.extent.batch > 1 && binding.addresses.count(device_.swapped)) swap_rows(binding);
      worker_.run(launch);
    };
    return [this, work] { device_.queue.push_back(work); };
  }
  bool capturable() const override { return true; }

 private:
  void swap_rows(const tp::Binding& binding) const {
    const tp::TensorSpec& spec = *bundle_.manifest.graphs.at(binding.graph).find(device_.swapped);
    const size_t size = spec.bytes(binding.extent) / binding.extent.batch;
    char* first = binding.addresses.at(spec.name);
    std::swap_ranges(first, first + size, first + size);
  }

  const tp::Bundle& bundle_;
  SimulatedDevice& device_;
  std::map<std::string, tp::OnnxSession> sessions_;
  tp::Worker worker_;
};

}  // namespace

std::string simulate(const Json& job) {
  std::string warnings;
  const tp::Warn warn = [&](const std::string& warning) { warnings += warning + "\n"; };
  SimulatedDevice* device = nullptr;
  const auto open = [&](const tp::Bundle& bundle) {
    std::unique_ptr<tp::Device> owned(device = new SimulatedDevice);
    device->refuses_capture = job["refuse_capture"].flag(false);
    device->keeps_state = job["keep_state"].flag(false);
    device->swapped = job["swap"].text_or("");
    const Json free = job["free_bytes"];
    device->free_bytes = free.is_null() ? SIZE_MAX : free.integer(0, INT64_MAX);
    const auto backend = [&](tp::Device&) {
      return std::make_unique<SimulatedBackend>(bundle, *device);
    };
    return tp::open_gpu_engine(bundle, std::move(owned), backend, 4, warn);
  };
  const auto model = std::make_shared<tp::Model>(job["bundle"].text(), open, warn);
  device->batches.clear();

  // Each of the streams has the next seed, and they are read in turn.
  const size_t count = job["streams"].is_null() ? 1 : job["streams"].integer(1, 9);
  std::list<tp::Stream> streams;
  for (auto options = options_of(job); streams.size() < count; ++options.seed)
    streams.emplace_back(model, job["text"].text().c_str(), options, nullptr);
  std::vector<tp::Chunk> made(count);
  for (bool going = true; std::exchange(going, false);) {
    auto whole = made.begin();
    for (tp::Stream& stream : streams) {
      if (const talkport_chunk* chunk = nullptr; stream.read(0, chunk) == TALKPORT_OK) {
        tp::append(whole->audio, {chunk->audio, chunk->audio + chunk->samples});
        tp::append(whole->codes, {chunk->codes, chunk->codes + chunk->frames * chunk->codebooks});
        going = true;
      }
      ++whole;
    }
  }
  tp::Chunk all;
  for (const tp::Chunk& each : made)
    tp::append(all.audio, each.audio), tp::append(all.codes, each.codes);
  return tp::join({"\"codes\": ", hex(all.codes), ", \"audio\": ", hex(all.audio),
                   ", \"captures\": ", device->captures, ", \"batches\": ", hex(device->batches),
                   ", \"rows\": ", model->rows(), ", \"warnings\": ", hex(warnings)});
}

std::string launch(const Json& job) {
  const tp::Bundle bundle(job["bundle"].text());
  const tp::Manifest& manifest = bundle.manifest;
  const auto engine =
      tp::open_engine(bundle, talkport::LoadOptions(),
                      [](const std::string& warning) { throw tp::engine_error({warning}); });
  const tp::Request original(manifest, prompt_of(tp::Prompter(bundle), job),
                             tp::SamplingPlan(options_of(job), manifest, {}));
  std::vector<tp::Request> requests(2, original);
  tp::Talker talker(*engine, manifest);
  for (const int row : {0, 1}) {
    talker.requests[row] = &requests[row];
    while (!requests[row].prefilled()) talker.prefill(row);
  }
  for (int i = 0; i < 4; ++i) talker.step({0, 1});
  tp::CodecStream codec(*engine, manifest);
  for (int i = 0; i < 4; ++i) codec.decode(tp::Ints(manifest.audio.codebooks()), false);
  return "\"steps\": " + std::to_string(requests[1].steps());
}

std::string check_engine(const Json& job) {
  const tp::Bundle bundle(job["bundle"].text());
  const std::string graph = job["graph"].text();
  tp::checked_engine(bundle, graph, job["tensorrt"].text(), SimulatedDevice());
  tp::Ints profiles;
  for (int length = 1; length <= bundle.manifest.limits.longest_call(graph); ++length) {
    profiles.push_back(tp::choose_profile(bundle.manifest.graphs.at(graph), length));
  }
  return "\"profiles\": " + hex(profiles);
}

}  // namespace probe
