#pragma once

#include "ops/top_log_probs/problem.h"

namespace gatherops::top_logits {

// For rows of up to kMaxTeamSoftmax logits. `positions` are top_k's, or null if the teams are to select.
void run_short_rows(const TopLogProbs&, const int32_t* positions, Stream);

}  // namespace gatherops::top_logits
