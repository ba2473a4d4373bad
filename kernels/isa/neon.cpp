#if defined(__aarch64__)
#include <arm_neon.h>

#include "isa/target.h"

namespace tp::kernels {
namespace {

using Floats = float __attribute__((vector_size(16)));
using Ints = int32_t __attribute__((vector_size(16)));
// Each product has a lane of its own until the block ends.
struct Sums {
  int32x4_t low, high;
};
constexpr RegisterTile kIntegerTile{3, 1}, kFloatTile{6, 1};
constexpr int kStreams = 2;

TALKPORT_INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
  return Floats(vfmaq_f32(float32x4_t(c), float32x4_t(a), float32x4_t(b)));
}

TALKPORT_INLINE float add_lanes(Floats x) { return vaddvq_f32(float32x4_t(x)); }
TALKPORT_INLINE Sums start_sums(int32_t x) {
  return {int32x4_t{x, 0, x, 0}, int32x4_t{x, 0, x, 0}};
}
TALKPORT_INLINE Ints finish(Sums sums) { return Ints(vpaddq_s32(sums.low, sums.high)); }

TALKPORT_INLINE Sums dot(Sums sums, Ints a, Ints b) {
  const int16x8_t left = int16x8_t(a), right = int16x8_t(b);
  return {vmlal_s16(sums.low, vget_low_s16(left), vget_low_s16(right)),
          vmlal_high_s16(sums.high, left, right)};
}

#include "isa/loops.h"

}  // namespace

const Routines kNeon = kRoutines;

}  // namespace tp::kernels
#endif
