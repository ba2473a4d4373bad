// How many cores this process may keep busy, by its affinity and its container's CPU quota.
// `root` is where /sys is found.
#pragma once

#include "formats/files.h"

namespace tp {

// One for each usable physical core. Where those are unknown, 0 may leave it to ONNX Runtime.
int default_threads(const Path& root = "/");

// In cores, rounded up, or 0 for none. A container sees its own control group at the top.
int64_t cpu_quota(const Path& root);

}  // namespace tp
