// edit_logits on CUDA: one kernel for the tokens that the rows list, and one for the mask.
#include "base/paths.h"
#include "ops/edit_logits/cuda/kernels.cuh"
#include "ops/edit_logits/plan.h"

namespace gatherops {

void run(const EditLogits& p, Stream stream) {
  using namespace editing;
  if (p.listed() > 0) {
    if (take_path("edit_logits.pairs", p.listed() <= kMostForPairs)) {
      edit_by_pairs(p, stream);
    } else {
      note_path("edit_logits.table");
      edit_by_table(p, stream);
    }
  }
  if (p.allowed.data) {
    note_path("edit_logits.mask");
    apply_mask(p, stream);
  }
}

}  // namespace gatherops
