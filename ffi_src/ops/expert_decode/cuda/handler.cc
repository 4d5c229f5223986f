// The operands are x, experts, weights, up and down. Without `linear`, up holds the gate and then that.
#include "base/registry.h"
#include "ops/expert_decode/problem.h"

namespace gatherops {
namespace {

void decode(Call& call) {
  const auto [linear, first_expert] = call.take_optional("linear", "first_expert");
  call.expect_counts(5, 1, 1);
  const Buffer &x = call.operands[0], &experts = call.operands[1], &down = call.operands[4];
  require(x.type.bytes == 2, "the operands must be float16 or bfloat16");
  const int tokens = x.dim32(0), width = x.dim32(1), k = experts.dim32(1), groups = down.dim32(0),
            hidden = down.dim32(1);
  require(int64_t{tokens} * k <= INT32_MAX, "there are too many visits");
  const Dims of_up{groups, width, (linear ? 1 : 2) * int64_t{hidden}};
  const std::byte* gate = call.operands[3].expect(x.type, of_up);
  run(ExpertDecode{x.float_type(), tokens, k, groups, width, hidden, call.attribute("capacity"),
                   x.expect(x.type, {tokens, width}), experts.expect_int32({tokens, k}),
                   first_expert ? first_expert->expect_int32({}) : nullptr,
                   reinterpret_cast<const float*>(call.operands[2].expect({Kind::kFloat, 4}, {tokens, k})),
                   gate, linear ? linear->expect(x.type, of_up) : gate + int64_t{hidden} * x.type.bytes,
                   of_up[2], down.expect(x.type, {groups, hidden, width}),
                   call.results[0].expect(x.type, x.shape), call.scratch(1)},
      call.backend);
}

const Handler kDecode("gatherops_expert_decode_v1", decode);

}  // namespace
}  // namespace gatherops
