// Each .cpp file here compiles the same loops for one instruction set. It includes this header,
// opens a target and an unnamed namespace, defines the primitives below, and includes loops.h.
//
//   Floats, Ints       vectors of one register
//   Sums               int32 sums for a vector's lanes, in whatever form `dot` likes
//   multiply_add(a, b, c), add_lanes(Floats)
//   start_sums(int32_t), dot(Sums, Ints a, Ints b), finish(Sums): each lane of a and b is two int16
//   kIntegerTile, kFloatTile   how many rows and panels of sums the registers hold
//   kStreams                   how many panels a single row takes at once
//
// The standard headers come first, and so stay outside the target: the linker may hand any file's
// copy of an inline function to all the others.
#pragma once

#include <cmath>
#include <cstring>

#include "routines.h"

#define TALKPORT_PRAGMA(text) _Pragma(#text)
#if defined(__clang__)
#define TALKPORT_BEGIN_TARGET(features) \
  TALKPORT_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define TALKPORT_END_TARGET TALKPORT_PRAGMA(clang attribute pop)
#else
#define TALKPORT_BEGIN_TARGET(features) \
  TALKPORT_PRAGMA(GCC push_options) TALKPORT_PRAGMA(GCC target(features))
#define TALKPORT_END_TARGET TALKPORT_PRAGMA(GCC pop_options)
#endif

// For loops over arrays that must become registers. Only an optimised build gains by it.
#if defined(__OPTIMIZE__) && !defined(__SANITIZE_ADDRESS__)
#define TALKPORT_UNROLL TALKPORT_PRAGMA(GCC unroll 16)
#define TALKPORT_INLINE inline __attribute__((always_inline))
#else
#define TALKPORT_UNROLL
#define TALKPORT_INLINE inline
#endif

namespace tp::kernels {

struct RegisterTile {
  int rows, panels;
};

}  // namespace tp::kernels
