// As much of cuBLAS and cuDNN as keeps a stream, and lets cuDNN's front end plan a convolution.
#include <cstddef>
#include <cstdint>

#include "log.h"

namespace {

// As cudnn_graph.h numbers them.
constexpr int kInt64 = 3, kDescriptor = 15, kInt32 = 23;
constexpr int kHeuristicResults = 202, kEngineCount = 802;

}  // namespace

extern "C" {

int cudnnCreate(StubHandle** handle) { return *handle = new StubHandle{}, 0; }
int cudnnSetStream(StubHandle* handle, void* stream) { return handle->stream = stream, 0; }
int cudnnGetStream(StubHandle* handle, void** stream) { return *stream = handle->stream, 0; }
int cublasCreate_v2(StubHandle** handle) { return cudnnCreate(handle); }
int cublasSetStream_v2(StubHandle* handle, void* stream) { return handle->stream = stream, 0; }

size_t cudnnGetVersion() { return 91300; }
int cudnnBackendCreateDescriptor(int, StubHandle** descriptor) { return cudnnCreate(descriptor); }

// There is one engine for everything. It has no notes and no knobs, and needs no workspace.
int cudnnBackendGetAttribute(void*, int name, int type, int64_t room, int64_t* count,
                             void* values) {
  const bool one =
      type == kInt64 || name == kHeuristicResults || (type == kDescriptor && room == 1);
  if (count) *count = one;
  if (type == kInt64 && room) *static_cast<int64_t*>(values) = name == kEngineCount;
  if (type == kInt32 && room) *static_cast<int32_t*>(values) = 0;
  return 0;
}

int cudnnGetReductionWorkspaceSize(void*, void*, void*, void*, size_t* size) { return *size = 0; }
int cudnnGetReductionIndicesSize(void*, void*, void*, void*, size_t* size) { return *size = 0; }

}  // extern "C"
