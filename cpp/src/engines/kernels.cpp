#include "engines/kernels.h"

#include <atomic>
#include <cstdlib>

#ifdef TALKPORT_WITH_KERNELS
#include "library.h"
#endif

namespace tp {

bool uses_kernels(const Manifest& manifest, [[maybe_unused]] const Warn& warn) {
  const char* variable = std::getenv("TALKPORT_KERNELS");
  const std::string asked = variable ? variable : "";
  if (manifest.kernels == 0 || asked == "off") return false;
#ifdef TALKPORT_WITH_KERNELS
  if (TalkportInstructionSet()) return true;
  throw engine_error({"TALKPORT_KERNELS is '", asked, "', but on this processor it must be off or ",
                      "one of: ", TalkportInstructionSets(), ". Unset it for the fastest."});
#else
  static std::atomic<bool> warned{false};
  if (!warned.exchange(true)) {
    warn(
        "Running on ONNX Runtime's own operators, which is slower. The kernels were not built. "
        "Build talkport with GCC or Clang.");
  }
  return false;
#endif
}

}  // namespace tp
