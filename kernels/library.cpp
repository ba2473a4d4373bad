// Presents the operators to ONNX Runtime.
#include "library.h"

#include <atomic>
#include <deque>
#include <exception>
#include <map>
#include <mutex>

#include "onnxruntime_abi.h"
#include "operator.h"
#include "team.h"

namespace tp::kernels {
namespace {

using abi::CustomOp;
using abi::Shaped;

struct Api {
  template <class Function>
  using Pointer = Function*;
  void* const* table;
#define TALKPORT_DECLARE(name, place, ...) \
  Pointer<__VA_ARGS__> name = reinterpret_cast<Pointer<__VA_ARGS__>>(table[place]);
  TALKPORT_ORT_FUNCTIONS(TALKPORT_DECLARE)
#undef TALKPORT_DECLARE

  explicit Api(const OrtApi* api) : table(reinterpret_cast<void* const*>(api)) {}

  void check(OrtStatus* status) const {
    if (!status) return;
    const std::shared_ptr<OrtStatus> owned(status, ReleaseStatus);
    throw std::runtime_error(GetErrorMessage(status));
  }

  template <class Action>
  OrtStatus* as_status(const Action& action) const {
    try {
      action();
      return nullptr;
    } catch (const std::exception& error) {
      return CreateStatus(abi::kFailed, error.what());
    }
  }

  Tensor view(const OrtValue* value) const {
    Shaped* described = nullptr;
    check(GetTensorTypeAndShape(value, &described));
    const std::unique_ptr<Shaped, void (*)(Shaped*)> owned(described,
                                                           ReleaseTensorTypeAndShapeInfo);
    int type = 0;
    size_t rank = 0;
    Index sizes[Shape::kMostAxes];
    void* data = nullptr;
    check(GetTensorElementType(described, &type));
    check(GetDimensionsCount(described, &rank));
    check(GetDimensions(described, sizes, Shape::kMostAxes));
    check(GetTensorMutableData(const_cast<OrtValue*>(value), &data));
    return {static_cast<Type>(type), Shape(sizes, rank), data};
  }
};

class NodeAttributes : public Attributes {
 public:
  NodeAttributes(const Api& api, const OrtKernelInfo* info) : api_(api), info_(info) {}

  Index integer(const char* name) const override {
    Index value = 0;
    api_.check(api_.KernelInfoGetAttribute_int64(info_, name, &value));
    return value;
  }

  float real(const char* name) const override {
    float value = 0;
    api_.check(api_.KernelInfoGetAttribute_float(info_, name, &value));
    return value;
  }

 private:
  const Api& api_;
  const OrtKernelInfo* info_;
};

struct Node {
  Api api;
  Index threads;  // of our own team, or 0 for ONNX Runtime's pool
  Kernel kernel;
  std::vector<Tensor> constants;  // for each input; asking ONNX Runtime again would take longer
};

class NodeCall : public Call {
 public:
  NodeCall(const Node& node, OrtKernelContext* context)
      : api_(node.api),
        constants_(node.constants),
        context_(context),
        team_(node.threads ? &Team::of_this_thread(node.threads) : nullptr) {}

  void announce(const void* weights, Index bytes) override {
    if (team_) team_->announce(weights, bytes);
  }

  Tensor input(size_t index) const override {
    if (index >= constants_.size()) return {};
    if (constants_[index]) return constants_[index];
    const OrtValue* value = nullptr;
    api_.check(api_.KernelContext_GetInput(context_, index, &value));
    return value ? api_.view(value) : Tensor{};
  }

 private:
  void* allocate(size_t index, const Shape& shape) override {
    OrtValue* value = nullptr;
    void* data = nullptr;
    api_.check(api_.KernelContext_GetOutput(context_, index, shape.data(), shape.rank(), &value));
    require(value, "an output is missing");
    api_.check(api_.GetTensorMutableData(value, &data));
    return data;
  }

  void share(Index count, const std::function<void(Index)>& task) override {
    if (team_) return team_->share(count, task);
    struct Shared {
      const std::function<void(Index)>& task;
      std::atomic<bool> failed{false};
      std::exception_ptr error{};
    } shared{task};
    // An exception that left one of the pool's threads would end the process.
    const auto run = [](void* context, size_t index) {
      Shared& state = *static_cast<Shared*>(context);
      try {
        state.task(index);
      } catch (...) {
        if (!state.failed.exchange(true)) state.error = std::current_exception();
      }
    };
    api_.check(api_.KernelContext_ParallelFor(context_, run, count, 0, &shared));
    if (shared.error) std::rethrow_exception(shared.error);
  }

  const Api& api_;
  const std::vector<Tensor>& constants_;
  OrtKernelContext* context_;
  Team* team_;
};

// Weights are used where the file is mapped. Reading a byte of each page now keeps the page faults,
// and the disk, out of the first request.
void page_in(const Tensor& weight) {
  constexpr Index kPageBytes = 4096;
  const Index bytes = weight.shape.count() * bytes_of(weight.type);
  const auto* start = static_cast<const volatile char*>(weight.data);
  for (Index at = 0; at < bytes; at += kPageBytes) static_cast<void>(start[at]);
}

std::vector<Tensor> find_constants(const Api& api, const OrtKernelInfo* info) {
  size_t inputs = 0;
  api.check(api.KernelInfo_GetInputCount(info, &inputs));
  std::vector<Tensor> constants(inputs);
  for (size_t i = 0; i < inputs; ++i) {
    int is_constant = 0;
    const OrtValue* value = nullptr;
    api.check(api.KernelInfoGetConstantInput_tensor(info, i, &is_constant, &value));
    if (is_constant) page_in(constants[i] = api.view(value));
  }
  return constants;
}

struct NamedOperator : CustomOp {
  Operator definition;
  std::string name;
  Index threads;

  static const NamedOperator& of(const CustomOp* op) {
    return *static_cast<const NamedOperator*>(op);
  }

  NamedOperator(const Operator& given, const std::string& given_name, Index given_threads)
      : CustomOp{}, definition(given), name(given_name), threads(given_threads) {
    version = abi::kVersion;
    GetName = [](const CustomOp* op) { return of(op).name.c_str(); };
    GetExecutionProviderType = [](const CustomOp*) -> const char* { return nullptr; };  // the CPU
    GetInputType = [](const CustomOp* op, size_t i) {
      return static_cast<int>(of(op).definition.inputs[i]);
    };
    GetInputTypeCount = [](const CustomOp* op) { return of(op).definition.inputs.size(); };
    GetInputCharacteristic = [](const CustomOp* op, size_t i) {
      return i < of(op).definition.required_inputs ? abi::kRequired : abi::kOptional;
    };
    GetInputMemoryType = [](const CustomOp*, size_t) { return abi::kDefaultMemory; };
    GetOutputType = [](const CustomOp* op, size_t i) {
      return static_cast<int>(of(op).definition.outputs[i]);
    };
    GetOutputTypeCount = [](const CustomOp* op) { return of(op).definition.outputs.size(); };
    GetOutputCharacteristic = [](const CustomOp*, size_t) { return abi::kRequired; };
    CreateKernelV2 = [](const CustomOp* op, const OrtApi* raw, const OrtKernelInfo* info,
                        void** node) {
      const Api api(raw);
      return api.as_status([&] {
        *node = new Node{api, of(op).threads,
                         of(op).definition.make(of(op).name, NodeAttributes(api, info)),
                         find_constants(api, info)};
      });
    };
    KernelComputeV2 = [](void* state, OrtKernelContext* context) {
      const Node& node = *static_cast<Node*>(state);
      return node.api.as_status([&] {
        NodeCall call(node, context);
        node.kernel(call);
      });
    };
    KernelDestroy = [](void* node) { delete static_cast<Node*>(node); };
  }
};

Index threads_asked(const Api& api, const OrtSessionOptions* options) {
  int given = 0;
  char text[16] = "0";
  size_t size = sizeof text;
  api.check(api.HasSessionConfigEntry(options, kTalkportThreads, &given));
  if (given) api.check(api.GetSessionConfigEntry(options, kTalkportThreads, text, &size));
  return std::max(std::stoi(text), 0);
}

OrtCustomOpDomain* domain_for(const Api& api, Index threads) {
  // Never freed, since a session may be closed while the process exits.
  static auto* const operators = new std::deque<NamedOperator>;
  static auto* const domains = new std::map<Index, OrtCustomOpDomain*>;
  static auto* const mutex = new std::mutex;
  const std::lock_guard<std::mutex> lock(*mutex);
  if (domains->count(threads)) return domains->at(threads);
  OrtCustomOpDomain* domain = nullptr;
  api.check(api.CreateCustomOpDomain("talkport", &domain));
  for (const Operator& definition : all_operators()) {
    for (const std::string& name : definition.names()) {
      const CustomOp* op = &operators->emplace_back(definition, name, threads);
      api.check(api.CustomOpDomain_Add(domain, reinterpret_cast<const OrtCustomOp*>(op)));
    }
  }
  return (*domains)[threads] = domain;
}

}  // namespace
}  // namespace tp::kernels

OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  using namespace tp::kernels;
  const Api api(reinterpret_cast<const abi::ApiBase*>(base)->GetApi(abi::kVersion));
  return api.as_status([&] {
    routines();
    api.check(api.AddCustomOpDomain(options, domain_for(api, threads_asked(api, options))));
  });
}
