// The scratch of verify's two CUDA kernels, and how the second divides a row.
#pragma once

#include "base/workspace.h"
#include "ops/sample/plan.h"
#include "ops/sample/verify/verdict.h"

namespace gatherops::sampling {

constexpr int kResidualTile = 512;                         // logits, whose residual a warp adds up
constexpr int kResidualWarps = 4, kResidualResidents = 8;  // in a block, and blocks on a multiprocessor

// The blocks that share a request. The GPU holds those of all requests at once, unless there are too many.
inline int64_t residual_blocks(int64_t requests, int64_t tiles, int64_t processors) {
  const int64_t most = std::max<int64_t>(kResidualResidents * processors / requests, 1);
  const int64_t tiles_per_warp = ceil_div(tiles, kResidualWarps * most);
  return ceil_div(tiles, kResidualWarps * tiles_per_warp);
}

struct VerifyScratch {
  int64_t tiles;                // of a residual
  Distribution* distributions;  // the target's [requests, G + 1], and then the drafter's [requests, G]
  uint64_t* sums;               // [requests, tiles]
  uint32_t* arrivals;           // [requests], the blocks that have written their sums

  // `rows` counts those of one request, the drafter's too.
  VerifyScratch(Workspace& workspace, int64_t requests, int64_t rows, int64_t n)
      : tiles(ceil_div(n, kResidualTile)),
        distributions(workspace.take<Distribution>(requests * rows)),
        sums(workspace.take<uint64_t>(requests * tiles)),
        arrivals(workspace.take<uint32_t>(requests)) {}

  // For one request. The sampler's summaries follow the arrays above.
  static ScratchSize size(int64_t rows, int64_t n, int widest_logit_bytes) {
    const int64_t own = Workspace::measure([&](Workspace& w) { VerifyScratch(w, 1, rows, n); });
    return ScratchSize::exactly(own + rows * scratch_bytes(n, widest_logit_bytes));
  }
};

}  // namespace gatherops::sampling
