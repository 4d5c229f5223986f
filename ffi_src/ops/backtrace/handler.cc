// Ids, parents and scores are [*batch, steps, sources, beams].
#include "base/registry.h"
#include "ops/backtrace/plan.h"
#include "ops/backtrace/problem.h"

namespace gatherops {
namespace {

Trellis trellis_of(const Buffer& parents, const Dims& batch) {
  const int64_t axis = batch.size();
  const int64_t steps = parents.dim32(axis), sources = parents.dim(axis + 1), beams = parents.dim32(axis + 2);
  return {product(batch), steps, sources, beams, parents.ints(), parents.map(batch, {steps, sources, beams})};
}

// The operand may stop short of the last dimensions of `shape`, and is then shared along them.
OptionalInts shared_ints(std::optional<Buffer> operand, const Dims& shape) {
  if (!operand) return {};
  operand->shape.resize(std::max(operand->shape.size(), shape.size()), 1);
  return {operand->ints(), operand->map(shape, {})};
}

uint64_t token(const Call& call, const char* name, int id_bytes) {
  return static_cast<uint64_t>(call.attribute(name)) & (~uint64_t{0} >> (64 - 8 * id_bytes));
}

void gather_tree(Call& call) {
  const auto [lengths, slots] = call.take_optional("lengths", "slots");
  call.expect_counts(2, 1, 1);
  const Buffer &ids = call.operands[0], &out = call.results[0];
  const Dims batch = out.dims(0, call.vmap_rank());
  const Trellis t = trellis_of(call.operands[1], batch);
  const int64_t paths = out.dim32(batch.size() + 2);
  require(slots || paths == t.beams, "without slots there must be a path for each beam");
  const Dims per_path = join({batch, {t.sources, paths}});
  require(ids.type.kind != Kind::kBool && ids.type.kind != Kind::kComplex, "ids must be integers or floats");
  const int id_bytes = ids.type.bytes;
  run(GatherTree{t, paths, shared_ints(lengths, per_path), shared_ints(slots, per_path), id_bytes,
                 ids.batched(batch, {t.steps, t.sources, t.beams}), token(call, "pad", id_bytes),
                 out.expect(ids.type, join({batch, {t.steps, t.sources, paths}})), call.scratch(1)},
      call.backend);
}

void beam_decode(Call& call) {
  const auto [num_steps] = call.take_optional("num_steps");
  const bool with_origins = call.attribute("origins");
  call.expect_counts(3, 3 + with_origins, 1);
  const Buffer &ids = call.operands[0], &scores = call.operands[2];
  const Dims batch = call.results[0].dims(0, call.vmap_rank());
  const Trellis t = trellis_of(call.operands[1], batch);
  require(!with_origins || t.steps * t.beams <= INT32_MAX, "origins must fit an int32");
  const Dims steps = {t.steps, t.sources, t.beams}, tokens = join({batch, {t.sources, t.beams, t.steps}});
  const int id_bytes = ids.ints().bytes;
  run(BeamDecode{t, shared_ints(num_steps, join({batch, {t.sources}})), id_bytes, ids.batched(batch, steps),
                 scores.key_type(), scores.batched(batch, steps), token(call, "end", id_bytes),
                 token(call, "pad", id_bytes), call.results[0].expect(ids.type, tokens),
                 call.results[1].expect(scores.type, tokens),
                 call.results[2].expect_int32(join({batch, {t.sources, t.beams}})),
                 with_origins ? call.results[3].expect_int32(tokens) : nullptr,
                 call.scratch(3 + with_origins)},
      call.backend);
}

const Handler kGatherTree("gatherops_gather_tree_v1", gather_tree);
const Handler kBeamDecode("gatherops_beam_decode_v1", beam_decode);
const ScratchFormula kGatherTreeScratch("gather_tree", beam::gather_tree_scratch);
const ScratchFormula kBeamDecodeScratch("beam_decode", beam::decode_scratch);

}  // namespace
}  // namespace gatherops
