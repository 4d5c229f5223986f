// Ids [*batch, tokens, k] and a first expert [*batch], both int32, give slots of the ids' shape, visits
// [*batch, rows], and sizes and counts [*batch, num_experts]. Only vmap makes a batch.
#include "base/registry.h"
#include "ops/route/plan.h"
#include "ops/route/problem.h"

namespace gatherops {
namespace {

void route(Call& call) {
  const auto [first] = call.take_optional("first_expert");
  call.expect_counts(1, 4, 1);
  const Buffer &ids = call.operands[0], &visits = call.results[1], &sizes = call.results[2];
  const int64_t axis = call.vmap_rank(), align = call.attribute("align");
  const Dims batch = sizes.dims(0, axis), choices{ids.dim(axis), ids.dim(axis + 1)};
  const int64_t n = product(choices), rows = visits.dim32(axis), num_experts = sizes.dim32(axis);
  const int64_t capacity = std::min(call.attribute("capacity"), n);
  require(n <= INT32_MAX, "there are too many visits");
  require(capacity >= 0 && align == clamp(align, 1, INT32_MAX), "bad capacity or align");
  require(rows == (std::min(n, num_experts * capacity) + num_experts * (align - 1)) / align * align,
          "the visits have the wrong number of rows");
  const Dims of_experts = join({batch, {num_experts}});
  run(Route{product(batch), uint32_t(n), uint32_t(num_experts), uint32_t(capacity), uint32_t(rows),
            Divisor<uint32_t>(align), ids.expect_int32(ids.shape),
            first ? first->expect_int32(first->shape) : nullptr,
            call.results[0].expect_int32(join({batch, choices})), visits.expect_int32(join({batch, {rows}})),
            sizes.expect_int32(of_experts), call.results[3].expect_int32(of_experts), call.scratch(4),
            ids.map(batch, choices), first ? first->map(batch, {}) : BatchMap()},
      call.backend);
}

const Handler kRoute("gatherops_route_v1", route);
const ScratchFormula kRouteScratch("route", routing::scratch_size);

}  // namespace
}  // namespace gatherops
