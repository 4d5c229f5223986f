// How CUDA divides the scan of counts into offsets.
#pragma once

#include "engines/scan/counts.h"

namespace gatherops::scanning {

// A block takes one chunk of a row.
struct Chunks {
  int64_t length;
  int per_row;
};

inline Chunks chunks_for(int64_t rows, int64_t segments) {
  constexpr int kWantedBlocks = 512;
  const int64_t wanted = clamp(kWantedBlocks / rows, 1, Counts::kMaxChunks);
  const int64_t length = round_up(ceil_div(segments, wanted), Counts::kMinChunk);
  return {length, int(ceil_div(segments, length))};
}

// Whether a warp should scan each row. It waits for memory once for every 32 counts, so beyond those it pays
// only if there are so many rows that blocks would queue for longer.
constexpr bool warps_pay(int64_t rows, int64_t segments) { return segments <= clamp(rows / 4, 32, 1024); }

}  // namespace gatherops::scanning
