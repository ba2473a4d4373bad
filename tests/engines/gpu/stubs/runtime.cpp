// The CUDA runtime of a device that is an H100 in name. Device addresses point at nothing.
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <set>
#include <string>

#include "log.h"

namespace {

constexpr uintptr_t kDeviceMemory = uintptr_t{1} << 60;
constexpr int kProcessors = 132, kSharedMemory = 48 << 10, kMostSharedMemory = 227 << 10;

// Never destroyed, as libraries call in while the process starts and ends.
struct State {
  std::mutex mutex;
  std::FILE* log = std::fopen(std::getenv("CUDA_STUB_LOG"), "w");
  std::map<const void*, const char*> kernels;
  std::set<const void*> capturing;
  uintptr_t next_handle = 16, next_address = kDeviceMemory;
};

State& state() {
  static State* const only = new State;
  return *only;
}

template <class T>
cudaError_t set(T* result, T value) {
  *result = value;
  return cudaSuccess;
}

template <class T>
cudaError_t new_handle(T* handle) {
  const std::lock_guard lock(state().mutex);
  return set(handle, reinterpret_cast<T>(state().next_handle++));
}

cudaError_t logged(const char* kind, const void* stream, const char* name = "-") {
  stub_log(kind, stream, name);
  return cudaSuccess;
}

bool on_device(const void* address) {
  return reinterpret_cast<uintptr_t>(address) >= kDeviceMemory;
}

thread_local struct {
  dim3 grid, block;
  size_t shared;
  void* stream;
} pushed;

}  // namespace

extern "C" {

void stub_log(const char* kind, const void* stream, const char* name) {
  const std::lock_guard lock(state().mutex);
  std::fprintf(state().log, "%s %zu %zu %s\n", kind, reinterpret_cast<size_t>(stream),
               state().capturing.count(stream), name);
  std::fflush(state().log);
}

// What nvcc's launch syntax calls.

void** __cudaRegisterFatBinary(void*) { return new void*; }

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name) {
  state().kernels[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void* stream) {
  pushed = {grid, block, shared, stream};
  return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3* grid, dim3* block, size_t* shared, void** stream) {
  *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared;
  return set(stream, pushed.stream);
}

cudaError_t __cudaGetKernel(const void** kernel, const void* function) {
  return set(kernel, function);
}

cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void**, size_t, cudaStream_t stream) {
  return logged("kernel", stream, state().kernels.at(kernel));
}

cudaError_t __cudaLaunchKernel(const void* kernel, dim3 grid, dim3 block, void** arguments,
                               size_t shared, cudaStream_t stream) {
  return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel, void**) {
  return cudaLaunchKernel(kernel, {}, {}, nullptr, 0, config->stream);
}

// The device.

cudaError_t cudaGetDeviceCount(int* count) { return set(count, 1); }
cudaError_t cudaGetDevice(int* device) { return set(device, 0); }
cudaError_t cudaDriverGetVersion(int* version) { return set(version, 13000); }
cudaError_t cudaRuntimeGetVersion(int* version) { return set(version, 13000); }
const char* cudaGetErrorString(cudaError_t) { return "an error of the stubs"; }

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* found, int) {
  *found = {};
  std::strcpy(found->name, "Stub");
  found->major = 9;
  found->warpSize = 32;
  found->multiProcessorCount = kProcessors;
  found->maxThreadsPerBlock = found->maxThreadsDim[0] = found->maxThreadsDim[1] = 1024;
  found->maxThreadsDim[2] = 64;
  found->maxThreadsPerMultiProcessor = 2048;
  found->maxGridSize[0] = INT32_MAX;
  found->maxGridSize[1] = found->maxGridSize[2] = UINT16_MAX;
  found->sharedMemPerBlock = kSharedMemory;
  found->sharedMemPerBlockOptin = found->sharedMemPerMultiprocessor = kMostSharedMemory;
  return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int) {
  const std::map<cudaDeviceAttr, int> known = {
      {cudaDevAttrComputeCapabilityMajor, 9},
      {cudaDevAttrComputeCapabilityMinor, 0},
      {cudaDevAttrWarpSize, 32},
      {cudaDevAttrMultiProcessorCount, kProcessors},
      {cudaDevAttrMaxGridDimX, INT32_MAX},
      {cudaDevAttrMaxSharedMemoryPerBlock, kSharedMemory},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, kMostSharedMemory}};
  return set(value, known.count(attribute) ? known.at(attribute) : 1024);
}

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes* found, const void*) {
  *found = {};
  found->ptxVersion = found->binaryVersion = 90;
  return set(&found->maxThreadsPerBlock, 1024);
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int* blocks, const void*, int,
                                                                   size_t, unsigned) {
  return set(blocks, 2);
}

// Memory.

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return set(free, *total = size_t{80} << 30);
}

cudaError_t cudaMalloc(void** address, size_t size) {
  const std::lock_guard lock(state().mutex);
  *address = reinterpret_cast<void*>(state().next_address);
  state().next_address += (size / 512 + 1) * 512;
  return cudaSuccess;
}

cudaError_t cudaHostAlloc(void** address, size_t size, unsigned) {
  return set(address, std::calloc(size, 1));
}

cudaError_t cudaMallocHost(void** address, size_t size) { return cudaHostAlloc(address, size, 0); }

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind,
                            cudaStream_t stream) {
  if (!on_device(to)) std::memset(to, 0, size);
  const char* kind = !on_device(to) ? "download" : on_device(from) ? "copy" : "upload";
  return logged(kind, stream, std::to_string(size).c_str());
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  return cudaMemcpyAsync(to, from, size, kind, nullptr);
}

cudaError_t cudaMemcpy2DAsync(void* to, size_t, const void* from, size_t, size_t width,
                              size_t height, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, width * height, kind, stream);
}

cudaError_t cudaMemsetAsync(void*, int, size_t, cudaStream_t stream) {
  return logged("memset", stream);
}

// Streams and graphs.

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) {
  new_handle(stream);
  return logged("stream", *stream);
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned flags, int) {
  return cudaStreamCreateWithFlags(stream, flags);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return logged("wait", stream); }
cudaError_t cudaDeviceSynchronize() { return logged("wait", nullptr); }

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (!stream) return cudaErrorStreamCaptureUnsupported;
  state().capturing.insert(stream);
  return logged("begin", stream);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return set(status, static_cast<cudaStreamCaptureStatus>(state().capturing.count(stream)));
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  state().capturing.erase(stream);
  logged("end", stream);
  return new_handle(graph);
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t, unsigned long long) {
  return new_handle(executable);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t, cudaStream_t stream) {
  return logged("graph", stream);
}

}  // extern "C"
