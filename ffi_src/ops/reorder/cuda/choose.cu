// Chooses the CUDA kernel of reorder, and the widest word that it can move.
#include "base/paths.h"
#include "ops/reorder/cuda/kernels.cuh"
#include "ops/reorder/plan.h"

namespace gatherops {

void run(const Reorder& p, Stream stream) {
  uintptr_t alignment = p.slice_bytes;
  for (int i = 0; i < p.leaves; ++i) alignment |= address_of(p.x[i]);
  // Only vectors may be stored in part, so a narrower word must divide the positions too.
  if (alignment % kVectorBytes && !p.time_leads) alignment |= p.position_size;
  const int word_bytes = common_word_bytes(alignment);

  if (take_path("reorder.teams", TeamsPlan::suits(p, multiprocessors()))) {
    return reorder_by_teams(p, word_bytes, stream);
  }
  note_path("reorder.strips");
  reorder_by_strips(p, word_bytes, stream);
}

}  // namespace gatherops
