#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/target.h"

TALKPORT_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")
namespace tp::kernels {
namespace {

#include "isa/avx512.h"

TALKPORT_INLINE Sums dot(Sums sums, Ints a, Ints b) {
  return Ints(_mm512_dpwssd_epi32(__m512i(sums), __m512i(a), __m512i(b)));
}

#include "isa/loops.h"

}  // namespace

const Routines kAvx512Vnni = kRoutines;

}  // namespace tp::kernels
TALKPORT_END_TARGET
#endif
