// Checks the codes that a device samples, by sampling them again from the logits that it reports.
#pragma once

#include "runtime/generation/talker.h"

namespace tp {

// Throws a StageError unless every code is right. The requests in `rows` are under way, and take
// their next step several times over. `drawable` is 1 for each of the talker's codes that its rules
// allow.
void check_sampling(const Manifest& manifest, Talker& talker, const std::vector<int>& rows,
                    const Ints& drawable);

// A row's [codes][vocabulary] of a stage's logits in `call`.
Array logits_of(Call& call, const std::string& stage, int row);

}  // namespace tp
