#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/target.h"

TALKPORT_BEGIN_TARGET("avx2,fma,avx512f,avx512bw,avx512dq,avx512vl")
namespace tp::kernels {
namespace {

#include "isa/avx512.h"

TALKPORT_INLINE Sums dot(Sums sums, Ints a, Ints b) {
  sums += Ints(_mm512_madd_epi16(__m512i(a), __m512i(b)));
  asm("" : "+v"(sums));  // or the compiler would put off the additions, and run out of registers
  return sums;
}

#include "isa/loops.h"

}  // namespace

const Routines kAvx512 = kRoutines;

}  // namespace tp::kernels
TALKPORT_END_TARGET
#endif
