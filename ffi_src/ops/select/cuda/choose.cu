// Chooses the selection's kernel by the length of the rows and by their number.
#include "base/paths.h"
#include "ops/select/cuda/kernels.cuh"

namespace gatherops {

void run(const Select& p, Stream stream) {
  using namespace selecting;
  if (take_path("select.network", p.n <= kMaxNetworkRow)) return select_by_network(p, stream);
  if (take_path("select.spans", spans_pay(p.rows(), p.n, multiprocessors())))
    return select_by_spans(p, stream);
  note_path("select.blocks");
  select_by_blocks(p, stream);
}

}  // namespace gatherops
