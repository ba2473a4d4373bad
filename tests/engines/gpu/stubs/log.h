// What the stub libraries share. It lives in the stub of the CUDA runtime.
#pragma once

extern "C" void stub_log(const char* kind, const void* stream, const char* name);

// A handle of cuBLAS or cuDNN.
struct StubHandle {
  void* stream;
};
