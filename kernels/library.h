// The library's exports. docs/architecture.md describes the operators.
#pragma once

#if defined(TALKPORT_BUILDING)  // as part of libtalkport, which keeps them to itself
#define TALKPORT_KERNELS_API
#elif defined(_WIN32)
#define TALKPORT_KERNELS_API __declspec(dllexport)
#else
#define TALKPORT_KERNELS_API __attribute__((visibility("default")))
#endif

// A session's config entry, to be set before the operators are added. With it, they run on so many
// threads of their own, and ONNX Runtime's should not spin. Without it, they run on those.
constexpr char kTalkportThreads[] = "talkport.threads";

extern "C" {

struct OrtApiBase;
struct OrtSessionOptions;
struct OrtStatus;

// Adds the domain "talkport" to a session's options. ONNX Runtime looks for this name.
TALKPORT_KERNELS_API OrtStatus* RegisterCustomOps(OrtSessionOptions* options,
                                                  const OrtApiBase* base);

// The one that TALKPORT_KERNELS names, or else the best. Null if that one cannot be used here.
TALKPORT_KERNELS_API const char* TalkportInstructionSet();

// Those that can be used here, best first, with commas between them. AMX only if it is named.
TALKPORT_KERNELS_API const char* TalkportInstructionSets();
}
