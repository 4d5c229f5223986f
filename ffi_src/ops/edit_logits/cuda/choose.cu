// edit_logits on CUDA: a kernel for the tokens that the rows list, and then one for the mask, or one for
// both.
#include "base/paths.h"
#include "ops/edit_logits/cuda/kernels.cuh"
#include "ops/edit_logits/plan.h"

namespace gatherops {

void run(const EditLogits& p, Stream stream) {
  using namespace editing;
  if (p.listed() > 0) {
    if (take_path("edit_logits.pairs", p.listed() <= kMostForPairs)) {
      edit_by_pairs(p, stream);
    } else if (p.allowed.data && edit_while_masking(p, stream)) {
      return;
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
