// Compiles only if onnxruntime_abi.h agrees with ONNX Runtime's own header.
#include <onnxruntime_c_api.h>

#include <type_traits>

#include "onnxruntime_abi.h"
#include "operator.h"

namespace tp::kernels::abi {

// A type of the header's, as we spell it.
template <class T, class = void>
struct Ours {
  using type = T;
};
template <class T>
using OursOf = typename Ours<T>::type;
template <class T>
struct Ours<T, std::enable_if_t<std::is_enum_v<T> && sizeof(T) == sizeof(int)>> {
  using type = int;
};
template <class T>
struct Ours<T*> {
  using type = OursOf<T>*;
};
template <class Result, class... Arguments, bool kNoexcept>
struct Ours<Result(Arguments...) noexcept(kNoexcept)> {
  using type = OursOf<Result>(OursOf<Arguments>...);
};

#define CHECK_FUNCTION(name, place, ...)                          \
  static_assert(offsetof(OrtApi, name) == place * sizeof(void*)); \
  static_assert(std::is_same_v<OursOf<decltype(OrtApi::name)>, std::add_pointer_t<__VA_ARGS__>>);
TALKPORT_ORT_FUNCTIONS(CHECK_FUNCTION)

// Our callbacks take our own struct in place of an OrtCustomOp.
template <class T>
struct Callback;
template <class Result, class First, class... Rest>
struct Callback<Result (*)(First, Rest...)> {
  using type = Result (*)(
      std::conditional_t<std::is_same_v<First, const OrtCustomOp*>, const CustomOp*, First>,
      Rest...);
};

#define CHECK_CALLBACK(name)                                                        \
  static_assert(offsetof(OrtCustomOp, name) == offsetof(CustomOp, name));           \
  static_assert(std::is_same_v<Callback<OursOf<decltype(OrtCustomOp::name)>>::type, \
                               decltype(CustomOp::name)>);
CHECK_CALLBACK(GetName)
CHECK_CALLBACK(GetExecutionProviderType)
CHECK_CALLBACK(GetInputType)
CHECK_CALLBACK(GetInputTypeCount)
CHECK_CALLBACK(GetOutputType)
CHECK_CALLBACK(GetOutputTypeCount)
CHECK_CALLBACK(KernelDestroy)
CHECK_CALLBACK(GetInputCharacteristic)
CHECK_CALLBACK(GetOutputCharacteristic)
CHECK_CALLBACK(GetInputMemoryType)
CHECK_CALLBACK(CreateKernelV2)
CHECK_CALLBACK(KernelComputeV2)
static_assert(sizeof(CustomOp) == offsetof(OrtCustomOp, GetMayInplace));  // which version 18 added
static_assert(offsetof(OrtApiBase, GetApi) == 0 && kVersion <= ORT_API_VERSION);

static_assert(kFailed == ORT_FAIL && kDefaultMemory == OrtMemTypeDefault);
static_assert(kRequired == INPUT_OUTPUT_REQUIRED && kOptional == INPUT_OUTPUT_OPTIONAL);
static_assert(int(Type::kAny) == ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED);
static_assert(int(Type::kFloat) == ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT);
static_assert(int(Type::kUint8) == ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8);
static_assert(int(Type::kInt32) == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32);
static_assert(int(Type::kInt64) == ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64);

}  // namespace tp::kernels::abi
