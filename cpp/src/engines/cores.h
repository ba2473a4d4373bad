// How many cores this process may keep busy, by its affinity and its control groups' CPU quotas.
// `root` is where /proc and /sys are found.
#pragma once

#include "formats/files.h"

namespace tp {

// 0 lets ONNX Runtime take every physical core, even those that this process was kept off.
int default_threads(const Path& root = "/");

// In cores, rounded up: the least of this process's group and of those above it. 0 is none.
int64_t cpu_quota(const Path& root);

}  // namespace tp
