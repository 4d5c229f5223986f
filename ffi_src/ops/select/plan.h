// The sizes by which the CUDA selection chooses and shapes its kernels, and its scratch memory.
#pragma once

#include "ops/select/problem.h"

namespace gatherops::selecting {

constexpr int kMaxNetworkRow = 512;
constexpr int kMaxRowWithoutScratch = 40 << 10;  // one block takes such a row, even if there is only one
constexpr int kMaxBlockRow = 256 << 10;          // however many rows there are

// Spans cost several launches, but reach the multiprocessors that a block for each row would leave idle.
constexpr bool spans_pay(int64_t rows, int64_t n, int multiprocessors) {
  return n > kMaxBlockRow || n * (1 - 1.5 * rows / multiprocessors) > kMaxRowWithoutScratch;
}

constexpr int kItems = 16;          // elements that a thread of the radix kernels loads at a time
constexpr int kBinsPerThread = 16;  // of their histograms

// Long rows are cut into spans of whole tiles, with a block for each span.
constexpr int kSpanThreads = 256;
constexpr int kSpanTile = kSpanThreads * kItems;
constexpr int kSpanBins = kSpanThreads * kBinsPerThread;
constexpr int kMaxSpanTiles = 32;
constexpr int kSpanBlocksPerMultiprocessor = 4;

// What the passes so far have found out about a row. Each wanted element lies in a *range*: the keys that
// start with certain bits. The row's elements in all ranges are the *candidates*.
template <class W>
struct Ranges {
  uint32_t known_bits;                 // how many leading bits the keys of a range share
  uint32_t count;                      // of the ranges, which ascend
  uint32_t candidates;                 // how many there are
  W lows[Select::kMaxRanks];           // for each range, its least key
  uint32_t firsts[Select::kMaxRanks];  // for each range, the candidates in the ranges before it
  uint32_t places[Select::kMaxRanks];  // for each rank, its place among the sorted candidates
  uint32_t owners[Select::kMaxRanks];  // for each rank, its range
};

// What the blocks of a long row add up in a pass. It is zero before each.
struct Totals {
  alignas(16) uint32_t bins[kSpanBins];
  uint32_t finished_spans;
};

struct Span {
  uint32_t kept;            // how many candidates its list holds, or more than fit if it has no list
  uint32_t shared_keys[2];  // how many zeros and NaNs it has, where those are candidates in the last pass
};

struct LongRowScratch {
  Totals* totals;
  Ranges<uint64_t>* ranges;  // with room for keys of any width
  Span* spans;
  std::byte* lists;
  int64_t list_keys = 0;  // that the lists of one row's spans hold together

  // The lists take what the workspace has left, up to a tenth of the input.
  LongRowScratch(Workspace& workspace, int64_t rows, int64_t n, int key_bytes)
      : totals(workspace.take<Totals>(rows)),
        ranges(workspace.take<Ranges<uint64_t>>(rows)),
        spans(workspace.take<Span>(rows * ceil_div(n, kSpanTile))) {
    const int64_t room = workspace.bytes_left() / Workspace::kAlignment * Workspace::kAlignment;
    list_keys = clamp(room / rows / key_bytes, 0, n / 10);
    lists = workspace.take<std::byte>(rows * list_keys * key_bytes);
  }
};

// A row runs without lists, by reading itself again in every pass. With them it stays within a tenth of its
// own size, or 64 KB.
inline ScratchSize scratch_size(int64_t n, int key_bytes) {
  if (n <= kMaxRowWithoutScratch) return {0, 0};
  const int64_t least = Workspace::measure([&](Workspace& w) { LongRowScratch(w, 1, n, key_bytes); });
  const int64_t tenth = n * key_bytes / 10, most = std::max<int64_t>(tenth, 64 << 10);
  return {least, std::min(least + tenth, most) / Workspace::kAlignment * Workspace::kAlignment};
}

}  // namespace gatherops::selecting
