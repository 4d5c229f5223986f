// A whole SwiGLU expert layer for a few tokens, in float16 or bfloat16. Only CUDA has it.
//
// Visit v = n * k + j of token n goes to expert e = experts[v] - first_expert. It is dropped if there is no
// such expert, or if `capacity` earlier visits go there. Otherwise it adds to out[n]
//   weights[v] * (silu(x[n] gate[e]) * x[n] linear[e]) down[e].
// All sums are in float32 and in a fixed order.
#pragma once

#include "base/elements.h"
#include "base/workspace.h"

namespace gatherops {

struct ExpertDecode {
  // A block computes this many neighbouring columns of one visit's product.
  static constexpr int kStrip = 64;

  FloatType type;
  int tokens, k, groups, width, hidden;
  int64_t capacity;
  const void* x;                // [tokens, width]
  const int32_t* experts;       // [tokens, k]
  const int32_t* first_expert;  // null for 0
  const float* weights;         // [tokens, k]
  const void *gate, *linear;    // [groups, width, hidden], with rows that lie `up_pitch` elements apart
  int64_t up_pitch;
  const void* down;  // [groups, hidden, width]
  void* out;         // [tokens, width]
  Workspace scratch;
};

struct DecodeScratch {
  float* hidden;       // [visits, hidden]
  float* outputs;      // [visits, width]
  unsigned* finished;  // [tokens, strips of the width]: how many visits have written their output

  DecodeScratch(Workspace& w, int64_t tokens, int64_t k, int64_t width, int64_t hidden)
      : hidden(w.take<float>(tokens * k * hidden)),
        outputs(w.take<float>(tokens * k * width)),
        finished(w.take<unsigned>(tokens * ceil_div(width, ExpertDecode::kStrip))) {}
};

void run(const ExpertDecode&, Stream);

}  // namespace gatherops
