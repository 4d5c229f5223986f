// Speculative decoding's check of drafted tokens. A request has G drafts, G + 1 rows of the target model's
// logits, and either G rows of the drafter's or none.
#pragma once

#include "base/int_array.h"
#include "base/workspace.h"
#include "engines/logits/logits.h"

namespace gatherops {

struct Verify {
  int64_t requests;
  int32_t length;  // G
  Logits target;   // [requests, G + 1, n]

  // These have a value for each request.
  PerRow<float> temperature;
  PerRow<int32_t> top_k;
  PerRow<float> top_p, min_p;

  // [requests, G + 1]. The first draws the last token, and each of the others judges one draft.
  PerRow<uint32_t> random_bits;

  int32_t* tokens;  // [requests, G + 1]
  int32_t* counts;  // [requests]
  Workspace scratch;

  IntArray drafts{};  // [requests, G]
  BatchMap drafts_map{};
  Logits drafter{};  // [requests, G, n], or without data if the drafts were chosen without chance

  GATHEROPS_HD bool has_drafter() const { return drafter.data != nullptr; }

  // The draft at a step from 0 on, or -1 if it is no token or lies beyond the drafts.
  GATHEROPS_HD int32_t draft(int64_t request, int64_t step) const {
    const int64_t id = step < length ? drafts[drafts_map(request) * length + step] : -1;
    return id >= 0 && id < target.n ? id : -1;
  }
};

void run(const Verify&, const ThreadPool&);
void run(const Verify&, Stream);

}  // namespace gatherops
