// Backtraces through the steps of a beam search.
#pragma once

#include "base/batch_map.h"
#include "base/int_array.h"
#include "base/keys.h"
#include "base/workspace.h"

namespace gatherops {

// The shape [entries, steps, sources, beams] that parents, ids and scores share. `batch` comes from vmap.
struct Trellis {
  int64_t batch;
  int64_t steps;  // below 2^31
  int64_t sources;
  int64_t beams;  // below 2^31
  IntArray parents;
  BatchMap parents_map;

  // The element offset of slot 0 in an array of this shape.
  GATHEROPS_HD int64_t offset(int64_t entry, int64_t step, int64_t source) const {
    return ((entry * steps + step) * sources + source) * beams;
  }

  GATHEROPS_HD bool is_slot(int64_t slot) const { return slot >= 0 && slot < beams; }
};

// An optional operand, any of whose dimensions may be shared.
struct OptionalInts {
  IntArray values;  // null if absent
  BatchMap map;

  GATHEROPS_HD int64_t get(int64_t i, int64_t absent) const { return values.data ? values[map(i)] : absent; }
};

// Path r ends in slot `slots` (default r) of step `lengths` - 1 (default and at most: all steps). Later
// steps hold the pad, and so do those behind a slot or parent out of range. Step 0's parents are ignored.
struct GatherTree {
  Trellis trellis;
  int64_t paths;
  OptionalInts lengths, slots;  // indexed by [batch, sources, paths], flattened
  int id_bytes;
  Batched ids;
  uint64_t pad;       // in the low `id_bytes`; the rest is zero
  std::byte* out;     // [batch, steps, sources, paths]
  Workspace scratch;  // batch * sources times what plan.h counts
};

// Every live slot of a source's last step that has one ends a hypothesis, unless its path meets a slot that
// is not live. Hypotheses lose every `end` but a last one, and are ordered by last score, highest first.
struct BeamDecode {
  Trellis trellis;
  OptionalInts num_steps;  // indexed by [batch, sources], flattened
  int id_bytes;
  Batched ids;
  KeyType score_type;
  Batched scores;
  uint64_t end, pad;      // in the low `id_bytes`; the rest is zero
  std::byte* out_ids;     // [batch, sources, beams, steps]
  std::byte* out_scores;  // the same, padded with zero
  int32_t* lengths;       // [batch, sources, beams]
  int32_t* origins;       // for derivatives, else null: each score's step * beams + slot, padded with -1
  Workspace scratch;      // batch * sources times what plan.h counts
};

void run(const GatherTree&, const ThreadPool&);
void run(const GatherTree&, Stream);
void run(const BeamDecode&, const ThreadPool&);
void run(const BeamDecode&, Stream);

}  // namespace gatherops
