// The table is [*batch, n], and the queries and their places are [*batch, m].
#include "base/registry.h"
#include "ops/search/problem.h"

namespace gatherops {
namespace {

void search(Call& call) {
  call.expect_counts(2, 1);
  const Buffer &table = call.operands[0], &queries = call.operands[1], &out = call.results[0];
  const int64_t axis = call.vmap_rank(), n = table.dim32(axis), m = out.dim(axis);
  const Dims batch = out.dims(0, axis);
  require(table.type == queries.type, "the table and the queries must have one element type");
  require(n > 0 && product(out.shape) > 0, "the table and the queries must not be empty");
  Search p{product(batch),
           n,
           m,
           table.key_type().flushing_subnormals(),
           call.attribute("right") != 0,
           table.batched(batch, {n}),
           queries.batched(batch, {m}),
           out.expect_int32(join({batch, {m}}))};
  // With one table for all entries, their queries are one long row.
  if (entries_of(p.table.map, p.batch) == 1 && p.queries.map.is_identity()) {
    p.m *= std::exchange(p.batch, 1);
    p.table.map = {};
  }
  run(p, call.backend);
}

const Handler kSearch("gatherops_search_v1", search);

}  // namespace
}  // namespace gatherops
