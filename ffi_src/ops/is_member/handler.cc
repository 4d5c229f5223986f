// The members are [*batch, n], and the queries and the answers are [*batch, m].
#include "base/registry.h"
#include "ops/is_member/plan.h"
#include "ops/is_member/problem.h"

namespace gatherops {

ScratchSize IsMember::scratch_size(int64_t n, int key_bytes) {
  return ScratchSize::exactly(membership::scratch_words(n) * std::max(key_bytes, 4));
}

namespace {

void is_member(Call& call) {
  call.expect_counts(2, 1, 1);
  const Buffer &members = call.operands[0], &queries = call.operands[1], &out = call.results[0];
  const int64_t axis = call.vmap_rank(), n = members.dim32(axis), m = out.dim(axis);
  const Dims batch = out.dims(0, axis);
  require(members.type == queries.type, "the members and the queries must have one element type");
  require(n > 0 && product(out.shape) > 0, "the members and the queries must not be empty");
  IsMember p{product(batch),
             n,
             m,
             members.key_type().flushing_subnormals(),
             members.batched(batch, {n}),
             queries.batched(batch, {m}),
             reinterpret_cast<bool*>(out.expect({Kind::kBool, 1}, join({batch, {m}}))),
             call.scratch(1)};
  // With one set for all entries, their queries are one long row.
  if (entries_of(p.members.map, p.batch) == 1 && p.queries.map.is_identity()) {
    p.m *= std::exchange(p.batch, 1);
    p.members.map = {};
  }
  run(p, call.backend);
}

const Handler kIsMember("gatherops_is_member_v1", is_member);
const ScratchFormula kIsMemberScratch("is_member", IsMember::scratch_size);

}  // namespace
}  // namespace gatherops
