// x is [*outer, n, *inner], and the ranks and the result are [*outer, count, *inner]. Any other dimension of
// the ranks may be 1 instead.
#include "base/registry.h"
#include "ops/select/plan.h"
#include "ops/select/problem.h"

namespace gatherops {

ScratchSize Select::scratch_size(int64_t n, int key_bytes) { return selecting::scratch_size(n, key_bytes); }

namespace {

void select(Call& call) {
  call.expect_counts(2, 1, 1);
  const Buffer &x = call.operands[0], &ranks = call.operands[1], &out = call.results[0];
  const int64_t axis = call.axis(), n = x.dim32(axis), count = out.dim(axis);
  const Dims outer = out.dims(0, axis), inner = out.dims_from(axis + 1);
  require(n > 0 && product(out.shape) > 0, "x and the ranks must not be empty");
  require(count <= Select::kMaxRanks, "a row has too many ranks");
  require(ranks.type == kInt32 && ranks.dim(axis) == count, "the ranks must be int32, one for each result");
  ranks.map(out.shape, {});  // checks the other dimensions
  const Dims own_inner = ranks.dims_from(axis + 1);
  run(Select{product(outer), n, product(inner), int(count), x.key_type().flushing_subnormals(),
             x.batched(outer, join({{n}, inner})), reinterpret_cast<const int32_t*>(ranks.data),
             BatchMap(outer, ranks.dims(0, axis)), BatchMap(inner, own_inner), product(own_inner),
             out.expect(x.type, out.shape), call.scratch(1)},
      call.backend);
}

const Handler kSelect("gatherops_select_v1", select);
const ScratchFormula kSelectScratch("select", Select::scratch_size);

}  // namespace
}  // namespace gatherops
