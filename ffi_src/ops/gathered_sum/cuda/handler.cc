// The operands are the targets, the sources, the table and perhaps the factors.
#include "base/registry.h"
#include "ops/gathered_sum/plan.h"

namespace gatherops {
namespace {

void gathered_sum(Call& call) {
  const auto [factors] = call.take_optional("factors");
  call.expect_counts(3, 1, 1);
  const Buffer &targets = call.operands[0], &table = call.operands[2], &out = call.results[0];
  const int32_t count = targets.dim32(0), limit = out.dim32(0), rows = table.dim32(0), width = table.dim32(1);
  const int32_t heads = factors ? factors->dim32(1) : 1;
  require(table.type.bytes <= 4, "the table must be of floats of 16 or 32 bits");
  require(count > 0 && table.bytes() > 0, "the ids or the table are empty");
  require(heads == 1 || (heads > 1 && width % (int64_t{heads} * gathered::kColumns) == 0),
          "a head must have a multiple of 4 columns");
  run(GatheredSum{table.float_type(), count, limit, rows, width, targets.expect_int32({count}),
                  call.operands[1].expect_int32({count}), table.expect(table.type, {rows, width}),
                  factors ? factors->expect(table.type, {count, heads}) : nullptr, heads,
                  call.attribute("clip") != 0, float(call.float_attribute("fill")),
                  out.expect(table.type, {limit, width}), call.scratch(1)},
      call.backend);
}

const Handler kGatheredSum("gatherops_gathered_sum_v1", gathered_sum);

}  // namespace
}  // namespace gatherops
