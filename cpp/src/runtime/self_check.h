#pragma once

#include "engines/engine.h"

namespace tp {

// Replays the forced frames that were stored at export, if any were, and throws unless the results
// are close to theirs. An engine can load, and still compute nonsense on some card or driver.
void run_self_check(const Bundle& bundle, Engine& engine);

}  // namespace tp
