// Which tokens of each row the filters keep, and then either a draw from those or the filtered row.
#pragma once

#include "base/workspace.h"
#include "engines/logits/logits.h"
#include "engines/logits/sharing.h"

namespace gatherops {

struct Sample {
  int64_t rows;
  Logits logits;
  PerRow<float> temperature;
  PerRow<int32_t> top_k;
  PerRow<float> top_p, min_p;
  Workspace scratch;

  // For a draw.
  PerRow<uint32_t> random_bits{};
  int32_t* tokens = nullptr;   // [rows]
  float* log_probs = nullptr;  // [rows]
  Sharing sharing{};  // of the logits and all filters, so that copies differ only in their random bits

  // Instead of a draw.
  std::byte* filtered = nullptr;  // [rows, n], of the logits' type
};

void run(const Sample&, const ThreadPool&);
void run(const Sample&, Stream);

}  // namespace gatherops
