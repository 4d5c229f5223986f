// How the CUDA kernels divide a scan, and the scratch that this takes. No GPU is asked.
#pragma once

#include "ops/cumulative/problem.h"

namespace gatherops::cumulative {

// Contiguous rows. A thread holds kThreadBytes of words, and a block has at least kMinThreads.
constexpr int kThreadBytes = 128, kMinThreads = 128, kMaxThreads = 512;
constexpr int kMaxLookBackThreads = 256;  // several blocks share a multiprocessor, since each must wait

// A tile begins on a vector, so up to this many of its places lie before its first element.
constexpr int kMaxLead = 3;

// Whether a block can hold a whole row.
constexpr bool fits_a_block(int64_t n, int word_bytes) {
  return n + kMaxLead <= kMaxThreads * kThreadBytes / word_bytes;
}

// What a tile tells the later ones of its row: each 32 bits of a word, with a flag beside them.
inline uint64_t* carve_statuses(Workspace& w, int64_t tiles, int word_bytes) {
  return w.take<uint64_t>(tiles * word_bytes / 4);
}

// Interleaved rows. A thread scans a whole row of up to kMaxWholeRow elements, or a chunk of a longer one.
constexpr int64_t kMaxWholeRow = 64, kMinChunk = 32;

// For each multiprocessor: the rows that keep the memory busy, and the chunks that fewer rows are cut into.
constexpr int kEnoughRows = 128, kWantedChunks = 2048;

// What a thread loads at a time. The smaller amount is enough with kManyThreads for each multiprocessor.
constexpr int kFewBytes = 32, kManyBytes = 128, kManyThreads = 1024;

// `interleaved` says whether `inner` may exceed 1.
inline ScratchSize scratch_size(int64_t n, int out_bytes, bool interleaved) {
  const int bytes = word_bytes(out_bytes);
  const int64_t statuses = Workspace::measure([&](Workspace& w) {
    if (fits_a_block(n, bytes)) return;
    carve_statuses(w, ceil_div(n + kMaxLead, kMinThreads * kThreadBytes / bytes), bytes);
  });
  const int64_t totals = Workspace::measure([&](Workspace& w) {
    for (int64_t left = n; interleaved && left > kMaxWholeRow;) {
      w.take<std::byte>((left = ceil_div(left, kMinChunk)) * bytes);
    }
  });
  return ScratchSize::exactly(std::max(statuses, totals));
}

}  // namespace gatherops::cumulative
