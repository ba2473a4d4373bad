#include "engines/onnx_runtime.h"

#ifdef __MINGW32__  // the header takes every compiler for Windows to be Microsoft's
#include <specstrings.h>
#endif
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <cstdlib>

#ifdef TALKPORT_WITH_KERNELS
#include "library.h"
#endif

namespace tp {
namespace {

// ONNX Runtime reads this variable as its first environment is made. Its DisableTelemetryEvents
// comes too late: by then it has stored an identifier and logged an event. Setting a variable is
// unsafe beside other threads, so this is done as the library loads, which is usually before main.
[[maybe_unused]] const bool kTelemetrySettled = [] {
  constexpr const char* kName = "ORT_DISABLE_TELEMETRY";
#ifdef _WIN32
  return std::getenv(kName) || _putenv_s(kName, "1") == 0;
#else
  return setenv(kName, "1", /*overwrite=*/0) == 0;
#endif
}();

const OrtApi& ort() {
  static const OrtApi* const api = OrtGetApiBase()->GetApi(ORT_API_VERSION);
  if (api) return *api;
  throw engine_error({"ONNX Runtime ", onnx_runtime_version(), " is older than the 1.",
                      ORT_API_VERSION, " that talkport was built for."});
}

// `failure` opens the message.
void check_ort(OrtStatus* status, const std::string& failure = "ONNX Runtime failed") {
  if (!status) return;
  const std::shared_ptr<OrtStatus> owned(status, ort().ReleaseStatus);
  throw engine_error({failure, ": ", first_line(ort().GetErrorMessage(status)), "."});
}

// What `create(arguments..., &result)` makes.
template <class T, class Create, class... Arguments>
std::shared_ptr<T> owned(void(ORT_API_CALL* release)(T*), Create create, Arguments... arguments) {
  T* result = nullptr;
  check_ort(create(arguments..., &result));
  return {result, release};
}

std::shared_ptr<OrtSessionOptions> session_options(int threads) {
  const auto options = owned(ort().ReleaseSessionOptions, ort().CreateSessionOptions);
  check_ort(ort().SetIntraOpNumThreads(options.get(), threads));
  // Failures arrive as statuses.
  check_ort(ort().SetSessionLogSeverityLevel(options.get(), ORT_LOGGING_LEVEL_FATAL));
  // The sessions take turns. An idle one whose threads kept spinning would halve the speed.
  check_ort(ort().AddSessionConfigEntry(options.get(), "session.force_spinning_stop", "1"));
  return options;
}

std::shared_ptr<OrtEnv> open_environment() {
  return owned(ort().ReleaseEnv, ort().CreateEnv, ORT_LOGGING_LEVEL_ERROR, "talkport");
}

std::shared_ptr<OrtSession> load_session(const OrtEnv& environment, const Path& path,
                                         const OrtSessionOptions& options) {
  OrtSession* session = nullptr;
  check_ort(ort().CreateSession(&environment, path.c_str(), &options, &session),
            join({"ONNX Runtime ", onnx_runtime_version(), " cannot load ", path.u8string()}));
  return {session, ort().ReleaseSession};
}

void add_cuda(OrtSessionOptions* options, const Settings& settings) {
  const std::string failure = "This ONNX Runtime cannot start its CUDA provider";
  OrtCUDAProviderOptionsV2* cuda = nullptr;
  check_ort(ort().CreateCUDAProviderOptions(&cuda), failure);
  const std::shared_ptr<OrtCUDAProviderOptionsV2> owner(cuda, ort().ReleaseCUDAProviderOptions);
  // All at once, since an update resets whatever it leaves out.
  std::vector<const char*> keys, values;
  for (const auto& [key, value] : settings) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  check_ort(ort().UpdateCUDAProviderOptions(cuda, keys.data(), values.data(), keys.size()),
            failure);
  check_ort(ort().SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda), failure);
  // It would turn slices into a Split, which uploads its sizes from memory that is freed before a
  // CUDA graph is replayed.
  check_ort(ort().AddSessionConfigEntry(options, "optimization.disable_specified_optimizers",
                                        "GatherSliceToSplitFusion"));
}

ONNXTensorElementDataType element_type(DType dtype) {
  constexpr ONNXTensorElementDataType kTypes[] = {
      ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT16,
      ONNX_TENSOR_ELEMENT_DATA_TYPE_BFLOAT16, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32};
  return kTypes[static_cast<int>(dtype)];
}

bool has_element(const OrtTensorTypeAndShapeInfo& tensor, DType dtype) {
  ONNXTensorElementDataType element;
  check_ort(ort().GetTensorElementType(&tensor, &element));
  return element == element_type(dtype);
}

Shape shape_of(const OrtTensorTypeAndShapeInfo& tensor) {
  size_t rank = 0;
  check_ort(ort().GetDimensionsCount(&tensor, &rank));
  Shape shape(rank);
  check_ort(ort().GetDimensions(&tensor, shape.data(), rank));
  return shape;
}

bool has_type(const TensorSpec& spec, const OrtTypeInfo* type) {
  const OrtTensorTypeAndShapeInfo* tensor = nullptr;
  check_ort(ort().CastTypeInfoToTensorInfo(type, &tensor));
  if (!tensor) return false;
  const Shape shape = shape_of(*tensor);
  const auto same = [](int64_t ours, int64_t theirs) { return theirs < 0 || ours == theirs; };
  return has_element(*tensor, spec.dtype) &&
         std::equal(spec.shape.begin(), spec.shape.end(), shape.begin(), shape.end(), same);
}

// Whether `specs` are the session's inputs or its outputs, as the three functions list them.
template <class Count, class Name, class Type>
bool agrees(const OrtSession* session, const std::vector<TensorSpec>& specs, Count get_count,
            Name get_name, Type get_type) {
  OrtAllocator* allocator = nullptr;
  size_t count = 0;
  check_ort(ort().GetAllocatorWithDefaultOptions(&allocator));
  check_ort(get_count(session, &count));
  for (size_t i = 0; i < count; ++i) {
    char* name = nullptr;
    check_ort(get_name(session, i, allocator, &name));
    const auto spec = std::find_if(specs.begin(), specs.end(),
                                   [&](const TensorSpec& each) { return each.name == name; });
    allocator->Free(allocator, name);
    const auto type = owned(ort().ReleaseTypeInfo, get_type, session, i);
    if (spec == specs.end() || !has_type(*spec, type.get())) return false;
  }
  return count == specs.size();
}

}  // namespace

std::string onnx_runtime_version() { return OrtGetApiBase()->GetVersionString(); }

Arrays run_encoder(const Bundle& bundle, const Floats& audio, int threads) {
  const Cloning& cloning = bundle.manifest.cloning.value();
  const auto environment = open_environment();
  const auto options = session_options(threads);
  check_ort(ort().DisableCpuMemArena(options.get()));
  check_ort(ort().DisableMemPattern(options.get()));
  const auto session = load_session(*environment, bundle.path(cloning.encoder_file), *options);
  const auto memory = owned(ort().ReleaseMemoryInfo, ort().CreateCpuMemoryInfo, OrtDeviceAllocator,
                            OrtMemTypeDefault);
  const int64_t length = audio.size();
  const auto input = owned(ort().ReleaseValue, ort().CreateTensorWithDataAsOrtValue, memory.get(),
                           const_cast<float*>(audio.data()), audio.size() * sizeof(float), &length,
                           1, element_type(DType::kFloat32));
  const char *input_name = "audio", *names[] = {"codes", "speaker"};
  const OrtValue* given = input.get();
  OrtValue* values[2] = {};
  const size_t count = cloning.speaker_vector ? 2 : 1;
  check_ort(ort().Run(session.get(), nullptr, &input_name, &given, 1, names, count, values),
            "The encoder failed");
  const std::shared_ptr<OrtValue> outputs[] = {{values[0], ort().ReleaseValue},
                                               {values[1], ort().ReleaseValue}};
  Arrays arrays;
  for (size_t i = 0; i < count; ++i) {
    const auto tensor =
        owned(ort().ReleaseTensorTypeAndShapeInfo, ort().GetTensorTypeAndShape, outputs[i].get());
    Array& array = arrays[names[i]] = {i ? DType::kFloat32 : DType::kInt32, shape_of(*tensor), {}};
    if (!has_element(*tensor, array.dtype))
      throw bundle.damaged(cloning.encoder_file, "its tensors are not those in the manifest");
    void* data = nullptr;
    check_ort(ort().GetTensorMutableData(outputs[i].get(), &data));
    array.bytes.assign(static_cast<const char*>(data), byte_count(array.dtype, array.shape));
  }
  return arrays;
}

OnnxSession::OnnxSession(const Bundle& bundle, const std::string& graph, int threads,
                         const Settings& cuda, [[maybe_unused]] bool kernels)
    : name_(graph),
      graph_(bundle.manifest.graphs.at(graph)),
      device_(cuda.empty() ? -1 : std::stoi(cuda.at("device_id"))),
      environment_(open_environment()) {
  const auto options = session_options(threads);
  if (cuda.empty()) {
    // A plan for each shape would add a block of its own to the arena, and saves no time.
    check_ort(ort().DisableMemPattern(options.get()));
  } else {
    add_cuda(options.get(), cuda);
  }
#ifdef TALKPORT_WITH_KERNELS
  if (kernels && threads) {  // which then have a team of their own
    const std::string count = std::to_string(threads);
    check_ort(ort().AddSessionConfigEntry(options.get(), kTalkportThreads, count.c_str()));
    check_ort(ort().AddSessionConfigEntry(options.get(), "session.intra_op.allow_spinning", "0"));
  }
  if (kernels) {
    check_ort(RegisterCustomOps(options.get(), OrtGetApiBase()));
    // The first session adds our domain to a global table, with no lock, before it reads its model.
    // Sessions load side by side, so one that has no model goes first.
    [[maybe_unused]] static const bool registered = [&] {
      OrtSession* none = nullptr;
      ort().ReleaseStatus(
          ort().CreateSessionFromArray(environment_.get(), "\xff", 1, options.get(), &none));
      return true;
    }();
  }
#endif
  session_ = load_session(*environment_, bundle.path(graph_.file), *options);
  const OrtSession* session = session_.get();
  if (!agrees(session, graph_.inputs, ort().SessionGetInputCount, ort().SessionGetInputName,
              ort().SessionGetInputTypeInfo) ||
      !agrees(session, graph_.outputs, ort().SessionGetOutputCount, ort().SessionGetOutputName,
              ort().SessionGetOutputTypeInfo)) {
    throw bundle.damaged(graph_.file, "its tensors are not those in the manifest");
  }
}

Launch OnnxSession::bind(Extent extent, const Addresses& addresses,
                         const Settings& run_settings) const {
  const auto memory =
      owned(ort().ReleaseMemoryInfo, ort().CreateMemoryInfo, device_ < 0 ? "Cpu" : "Cuda",
            OrtDeviceAllocator, std::max(device_, 0), OrtMemTypeDefault);
  const auto binding = owned(ort().ReleaseIoBinding, ort().CreateIoBinding, session_.get());
  const auto bind_all = [&](const std::vector<TensorSpec>& specs, auto bind_one) {
    for (const TensorSpec& spec : specs) {
      const Shape shape = spec.sized(extent);
      const auto value = owned(ort().ReleaseValue, ort().CreateTensorWithDataAsOrtValue,
                               memory.get(), addresses.at(spec.name), spec.bytes(extent),
                               shape.data(), shape.size(), element_type(spec.dtype));
      check_ort(bind_one(binding.get(), spec.name.c_str(), value.get()));
    }
  };
  bind_all(graph_.inputs, ort().BindInput);
  bind_all(graph_.outputs, ort().BindOutput);
  const auto options = owned(ort().ReleaseRunOptions, ort().CreateRunOptions);
  for (const auto& [key, value] : run_settings) {
    check_ort(ort().AddRunConfigEntry(options.get(), key.c_str(), value.c_str()));
  }
  return [session = session_.get(), binding, options, failure = "The " + name_ + " failed"] {
    check_ort(ort().RunWithBinding(session, options.get(), binding.get()), failure);
  };
}

}  // namespace tp
