// Every routine, over the primitives of the file that includes this. See target.h.
// clang-format off
#include "isa/vectors.h"
#include "isa/rowwise.h"
#include "isa/rounding.h"
#include "isa/integer_matmul.h"
#include "isa/float_matmul.h"
// clang-format on

constexpr Routines kRoutines{round_row, multiply, convolve, combine,      normalize,
                             swiglu,    snake,    rotate,   exponentiate, attend};
