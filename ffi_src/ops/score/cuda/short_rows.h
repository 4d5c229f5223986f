// The kernels for rows that a team of threads holds in registers.
#pragma once

#include "ops/score/problem.h"

namespace gatherops::scoring {

void run_short_rows(const ScoreTokens&, Stream);
void run_short_rows(const SoftmaxGradient&, Stream);

}  // namespace gatherops::scoring
