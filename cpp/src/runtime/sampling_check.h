// Checks the codes that a device samples, by sampling them again from the logits that it reports.
#pragma once

#include "runtime/frames.h"

namespace tp {

// Throws a StageError unless every code is right. `loop` is under way, with `plan`, and takes its
// next step several times over. `drawable` is 1 for each of the talker's codes that its rules
// allow.
void check_sampling(const Manifest& manifest, FrameLoop& loop, SamplingPlan& plan,
                    const Ints& drawable);

}  // namespace tp
