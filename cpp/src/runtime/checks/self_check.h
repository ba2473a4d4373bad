#pragma once

#include "engines/engine.h"

namespace tp {

using OpenEngine = std::function<std::unique_ptr<Engine>()>;

// An engine of `bundle` that has replayed the forced frames which were stored at export, if any
// were, with results close to theirs, and whose rows each get in a batch what they get alone. An
// engine can load, and still compute nonsense on some card or driver. Under the target cuda, a
// stage that does is tried again on its fallback graph.
std::unique_ptr<Engine> open_checked_engine(Bundle& bundle, const OpenEngine& open,
                                            const Warn& warn);

}  // namespace tp
