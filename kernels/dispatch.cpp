// Chooses the instruction set, once for the process.
#include <cstdlib>
#include <string>
#include <vector>

#include "library.h"
#include "operator.h"

#if defined(TALKPORT_HAS_AMX)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace tp::kernels {
namespace {

struct InstructionSet {
  const char* name;
  Routines routines;
};

std::string wanted() {
  const char* name = std::getenv("TALKPORT_KERNELS");
  return name ? name : "";
}

#if defined(TALKPORT_HAS_AMX)
bool has_amx() {
  constexpr unsigned kTileAndInt8 = 3u << 24;
  constexpr long kRequestPermission = 0x1023, kTileData = 18;  // Linux grants tiles on request
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && (d & kTileAndInt8) == kTileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#endif

std::vector<InstructionSet> find_usable() {
  std::vector<InstructionSet> found;
#if defined(__x86_64__)
  __builtin_cpu_init();  // which a DLL's start-up code may not have run
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512vl");
  const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
#if defined(TALKPORT_HAS_AMX)
  // Only by name, as it has run on simulated instructions alone.
  if (wanted() == "amx" && vnni && has_amx()) found.push_back({"amx", amx_routines()});
#endif
  if (vnni) found.push_back({"avx512vnni", kAvx512Vnni});
  if (avx512) found.push_back({"avx512", kAvx512});
  if (avx2) found.push_back({"avx2", kAvx2});
#elif defined(__aarch64__)
  found.push_back({"neon", kNeon});
#endif
  found.push_back({"portable", kPortable});
  return found;
}

const std::vector<InstructionSet>& usable() {
  static const std::vector<InstructionSet> sets = find_usable();
  return sets;
}

const InstructionSet* chosen() {
  static const InstructionSet* const set = []() -> const InstructionSet* {
    for (const InstructionSet& each : usable()) {
      if (wanted().empty() || wanted() == each.name) return &each;
    }
    return nullptr;
  }();
  return set;
}

}  // namespace

const Routines& routines() {
  require(chosen(), "TALKPORT_KERNELS names no instruction set that this processor has");
  return chosen()->routines;
}

// On a Zen 5, one stream is 6% faster than four.
bool prefers_one_stream() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  return __builtin_cpu_is("amd");
#else
  return false;
#endif
}

}  // namespace tp::kernels

const char* TalkportInstructionSet() {
  const auto* set = tp::kernels::chosen();
  return set ? set->name : nullptr;
}

const char* TalkportInstructionSets() {
  static const std::string names = [] {
    std::string joined;
    for (const auto& set : tp::kernels::usable()) joined += std::string(",") + set.name;
    return joined.substr(1);
  }();
  return names.c_str();
}
