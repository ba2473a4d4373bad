// A convolution of 7 taps, with about a third of the multiplications.
//
// Winograd's F(4, 7) gives 4 outputs from 10 products in place of 28: a tile of the input and the
// kernel are evaluated at 10 points, multiplied there, and interpolated. It is exact but for
// rounding. No tile crosses the end of a frame, so that rounding does not depend on the chunks.
#pragma once

#include "matmul.h"

namespace tp::kernels {

constexpr Index kWinogradTaps = 7;

struct WinogradKernel {
  Index panels, inputs, dilation;
  Index frame_steps;
  const float* weights;  // [kPoints, panels, inputs, kPanel]
};

// As the other `convolve`, for a `length` of whole frames and an `output` with no residual.
void convolve(Call& call, const WinogradKernel& kernel, Index batch, Index length,
              const RowReader& read, const Output& output);

}  // namespace tp::kernels
