// Launches a bundle's standard graphs with ONNX Runtime's CUDA provider, on our own stream.
#include <cctype>

#include "engines/gpu/backends.h"
#include "engines/gpu/worker.h"

namespace tp {
namespace {

bool is_about_capture(std::string message) {
  for (char& c : message) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return message.find("graph capture") != message.npos;
}

class OnnxCudaBackend : public Backend {
 public:
  OnnxCudaBackend(const Bundle& bundle, Device& device, const Warn& warn) {
    worker_.run([&] { device.make_current(); });
    Settings settings = {
        {"device_id", std::to_string(device.index)},
        {"user_compute_stream", std::to_string(reinterpret_cast<uintptr_t>(device.stream))},
        {"has_user_compute_stream", "1"},         // without which the C API drops the stream
        {"cudnn_conv_algo_search", "HEURISTIC"},  // trying all would stall each new chunk size
    };
    for (const auto& [name, graph] : bundle.manifest.graphs) {
      settings["use_tf32"] = graph.tf32 ? "1" : "0";
      try {
        settings["enable_cuda_graph"] = "1";
        sessions_.try_emplace(name, bundle, name, 1, settings);
      } catch (const Error& error) {
        if (!is_about_capture(error.what())) throw;
        settings["enable_cuda_graph"] = "0";
        sessions_.try_emplace(name, bundle, name, 1, settings);
        warn(join({"ONNX Runtime put some of the ", name, "'s nodes on the CPU, which rules out ",
                   "CUDA graphs, so launches will cost more."}));
      }
    }
  }

  Launch prepare(const Binding& binding) override {
    const Settings settings = {
        {"gpu_graph_id", std::to_string(binding.frequent ? ++captures_ : -1)},
        {"disable_synchronize_execution_providers", "1"}};
    Launch launch = sessions_.at(binding.graph).bind(binding.extent, binding.addresses, settings);
    return [this, launch] { worker_.run(launch); };
  }

  // ONNX Runtime captures each launch itself, under its graph id.
  bool capturable() const override { return false; }

 private:
  std::map<std::string, OnnxSession> sessions_;
  // The provider captures again for each thread that calls it, and keeps all those captures.
  Worker worker_;
  int captures_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_onnx_cuda(const Bundle& bundle, Device& device, const Warn& warn) {
  return std::make_unique<OnnxCudaBackend>(bundle, device, warn);
}

}  // namespace tp
