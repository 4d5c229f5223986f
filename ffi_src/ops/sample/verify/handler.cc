// Takes logits [*requests, G + 1, n], then temperature, top_k, top_p and min_p [*requests], and random bits
// [*requests, G + 1]. Drafts [*requests, G] follow unless G is 0, and draft logits [*requests, G, n] may.
// Gives tokens [*requests, G + 1] and counts [*requests].
#include "base/registry.h"
#include "engines/logits/operands.h"
#include "ops/sample/verify/plan.h"
#include "ops/sample/verify/problem.h"

namespace gatherops {
namespace {

void verify(Call& call) {
  const auto [drafts, draft_logits] = call.take_optional("drafts", "draft_logits");
  call.expect_counts(6, 2, 1);
  const std::vector<Buffer>& in = call.operands;
  const Dims& requests = call.results[1].shape;
  const int32_t length = call.results[0].dim32(requests.size()) - 1;
  require(length >= 0 && drafts.has_value() == (length > 0), "every row but the last needs a draft");
  const Dims rows = join({requests, {length + 1}});
  Verify p{product(requests),
           length,
           logits_of(in[0], rows),
           per_row<float>(in[1], requests),
           per_row<int32_t>(in[2], requests),
           per_row<float>(in[3], requests),
           per_row<float>(in[4], requests),
           per_row<uint32_t>(in[5], rows),
           call.results[0].expect_int32(rows),
           call.results[1].expect_int32(requests),
           call.scratch(2)};
  if (drafts) p.drafts = drafts->ints(), p.drafts_map = drafts->map(requests, {length});
  if (draft_logits) {
    p.drafter = logits_of(*draft_logits, join({requests, {length}}));
    require(length > 0 && p.drafter.n == p.target.n, "draft logits need drafts, and the target's vocabulary");
  }
  run(p, call.backend);
}

const Handler kVerify("gatherops_verify_v1", verify);
const ScratchFormula kVerifyScratch("verify", &sampling::VerifyScratch::size);

}  // namespace
}  // namespace gatherops
