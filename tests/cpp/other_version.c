/* Preloaded, it makes ONNX Runtime give CLAIMED_VERSION as its version. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

typedef struct {
  const void* (*GetApi)(unsigned);
  const char* (*GetVersionString)(void);
} OrtApiBase;

static const void* real_api(unsigned version) {
  const OrtApiBase* (*real_base)(void) = dlsym(RTLD_NEXT, "OrtGetApiBase");
  return real_base()->GetApi(version);
}

static const char* claimed_version(void) { return getenv("CLAIMED_VERSION"); }

const OrtApiBase* OrtGetApiBase(void) {
  static const OrtApiBase base = {real_api, claimed_version};
  return &base;
}
