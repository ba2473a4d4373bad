// The little of ONNX Runtime's C ABI that the library uses. Its wheels have no headers, and the ABI
// is only ever appended to. tests/abi.cpp checks all of this against the real header.
#pragma once

#include <cstddef>
#include <cstdint>

#include "library.h"

extern "C" {
struct OrtApi;
struct OrtCustomOp;
struct OrtCustomOpDomain;
struct OrtKernelContext;
struct OrtKernelInfo;
struct OrtTensorTypeAndShapeInfo;
struct OrtValue;
}

namespace tp::kernels::abi {

constexpr uint32_t kVersion = 17;
constexpr int kFailed = 1;                   // OrtErrorCode
constexpr int kRequired = 0, kOptional = 1;  // OrtCustomOpInputOutputCharacteristic
constexpr int kDefaultMemory = 0;            // OrtMemType
using Shaped = OrtTensorTypeAndShapeInfo;

// The name, place and type of each function that is used of those in an OrtApi. Enums are ints.
#define TALKPORT_ORT_FUNCTIONS(X)                                                                  \
  X(CreateStatus, 0, OrtStatus*(int, const char*))                                                 \
  X(GetErrorMessage, 2, const char*(const OrtStatus*))                                             \
  X(CreateCustomOpDomain, 26, OrtStatus*(const char*, OrtCustomOpDomain**))                        \
  X(CustomOpDomain_Add, 27, OrtStatus*(OrtCustomOpDomain*, const OrtCustomOp*))                    \
  X(AddCustomOpDomain, 28, OrtStatus*(OrtSessionOptions*, OrtCustomOpDomain*))                     \
  X(GetTensorMutableData, 51, OrtStatus*(OrtValue*, void**))                                       \
  X(GetTensorElementType, 60, OrtStatus*(const Shaped*, int*))                                     \
  X(GetDimensionsCount, 61, OrtStatus*(const Shaped*, size_t*))                                    \
  X(GetDimensions, 62, OrtStatus*(const Shaped*, int64_t*, size_t))                                \
  X(GetTensorTypeAndShape, 65, OrtStatus*(const OrtValue*, Shaped**))                              \
  X(KernelInfoGetAttribute_float, 85, OrtStatus*(const OrtKernelInfo*, const char*, float*))       \
  X(KernelInfoGetAttribute_int64, 86, OrtStatus*(const OrtKernelInfo*, const char*, int64_t*))     \
  X(KernelContext_GetInput, 90, OrtStatus*(const OrtKernelContext*, size_t, const OrtValue**))     \
  X(KernelContext_GetOutput, 91,                                                                   \
    OrtStatus*(OrtKernelContext*, size_t, const int64_t*, size_t, OrtValue**))                     \
  X(ReleaseStatus, 93, void(OrtStatus*))                                                           \
  X(ReleaseTensorTypeAndShapeInfo, 99, void(Shaped*))                                              \
  X(KernelInfo_GetInputCount, 230, OrtStatus*(const OrtKernelInfo*, size_t*))                      \
  X(HasSessionConfigEntry, 237, OrtStatus*(const OrtSessionOptions*, const char*, int*))           \
  X(GetSessionConfigEntry, 238, OrtStatus*(const OrtSessionOptions*, const char*, char*, size_t*)) \
  X(KernelInfoGetConstantInput_tensor, 249,                                                        \
    OrtStatus*(const OrtKernelInfo*, size_t, int*, const OrtValue**))                              \
  X(KernelContext_ParallelFor, 274,                                                                \
    OrtStatus*(const OrtKernelContext*, void (*)(void*, size_t), size_t, size_t, void*))

struct ApiBase {
  const OrtApi* (*GetApi)(uint32_t version);
};

// An OrtCustomOp, as far as kVersion has it.
struct CustomOp {
  uint32_t version;
  void* CreateKernel;
  const char* (*GetName)(const CustomOp*);
  const char* (*GetExecutionProviderType)(const CustomOp*);
  int (*GetInputType)(const CustomOp*, size_t);
  size_t (*GetInputTypeCount)(const CustomOp*);
  int (*GetOutputType)(const CustomOp*, size_t);
  size_t (*GetOutputTypeCount)(const CustomOp*);
  void* KernelCompute;
  void (*KernelDestroy)(void* kernel);
  int (*GetInputCharacteristic)(const CustomOp*, size_t);
  int (*GetOutputCharacteristic)(const CustomOp*, size_t);
  int (*GetInputMemoryType)(const CustomOp*, size_t);
  void* variadic[4];
  OrtStatus* (*CreateKernelV2)(const CustomOp*, const OrtApi*, const OrtKernelInfo*, void** kernel);
  OrtStatus* (*KernelComputeV2)(void* kernel, OrtKernelContext*);
  void* InferOutputShapeFn;
  void* GetStartVersion;
  void* GetEndVersion;
};

}  // namespace tp::kernels::abi
