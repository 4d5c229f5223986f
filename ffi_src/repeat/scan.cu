// Scans counts into offsets. Long rows are cut into chunks, which are first summed and then scanned, so no
// block waits for another.
#include "repeat/scan.cuh"

#include <algorithm>
#include <bit>

#include "common/paths.h"

namespace gatherops {
namespace {

constexpr int kThreads = 512;
constexpr int kSpan = Counts::kMinChunk;  // counts that a block scans at once
constexpr int kMaxShortRow = 128;         // the longest row that goes to the lanes of one warp
constexpr int kMaxRereadRow = 16384;      // up to here, summing earlier chunks again beats another launch

struct Chunks {
  int64_t length;
  int per_row;
};

template <class Word>
__global__ void __launch_bounds__(kThreads) scan_short_rows(Counts counts, int log_lanes, Word* offsets) {
  const CappedSum<Word> add{Word(counts.total)};
  const int lanes = 1 << log_lanes, lane = threadIdx.x & (lanes - 1);
  const int64_t row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> log_lanes;
  const bool has_row = row < counts.rows;
  offsets += row * (counts.segments + 1);
  if (has_row && lane == 0) offsets[0] = 0;
  Word base = 0;
  for (int first = 0; first < counts.segments; first += lanes) {
    const int i = first + lane;
    const bool has_count = has_row && i < counts.segments;
    const Word sum = add(base, scan_lanes<Word>(has_count ? counts(row, i) : 0, add, lanes));
    if (has_count) offsets[i + 1] = sum;
    base = __shfl_sync(kAllLanes, sum, lanes - 1, lanes);
  }
}

template <class Word>
__device__ Word sum_of_all_threads(Word value, CappedSum<Word> add) {
  __shared__ Word total;
  const Word earlier = sum_of_earlier_threads<kThreads>(value, add);
  if (threadIdx.x == kThreads - 1) total = add(earlier, value);
  __syncthreads();
  return total;
}

template <class Word>
__device__ Word share_of_sum(const Counts& counts, int64_t first, int64_t n, CappedSum<Word> add) {
  Word sum = 0;
  for_each_count<kThreads>(counts, first, n, [&](int64_t, Word count) { sum = add(sum, count); });
  return sum;
}

template <class Word>
__global__ void __launch_bounds__(kThreads) sum_chunks(Counts counts, Chunks chunks, Word* chunk_sums) {
  const CappedSum<Word> add{Word(counts.total)};
  const int64_t row = blockIdx.x / chunks.per_row, begin = blockIdx.x % chunks.per_row * chunks.length;
  const int64_t n = min(chunks.length, counts.segments - begin);
  const Word sum = sum_of_all_threads(share_of_sum(counts, row * counts.segments + begin, n, add), add);
  if (threadIdx.x == 0) chunk_sums[blockIdx.x] = sum;
}

// Without `chunk_sums`, each block sums the counts before its chunk itself.
template <class Word>
__global__ void __launch_bounds__(kThreads)
    scan_chunks(Counts counts, Chunks chunks, const Word* chunk_sums, Word* offsets) {
  __shared__ Word sums[kSpan + 1];
  const CappedSum<Word> add{Word(counts.total)};
  const int chunk = blockIdx.x % chunks.per_row;
  const int64_t row = blockIdx.x / chunks.per_row, row_start = row * counts.segments;
  const int64_t begin = chunk * chunks.length, end = min(begin + chunks.length, counts.segments);
  offsets += row * (counts.segments + 1);

  Word base = 0;
  if (chunk > 0) {
    if (chunk_sums) {
      for (int c = threadIdx.x; c < chunk; c += kThreads)
        base = add(base, chunk_sums[row * chunks.per_row + c]);
    } else {
      base = share_of_sum(counts, row_start, begin, add);
    }
    base = sum_of_all_threads(base, add);
  }
  for (int64_t first = begin; first < end; first += kSpan) {
    const int n = min(end - first, int64_t{kSpan});
    scan_span<kThreads>(counts, row_start + first, n, base, add, sums);
    for (int i = threadIdx.x; i < n; i += kThreads) offsets[first + i] = sums[i];
    base = sums[n];
    __syncthreads();
  }
  if (end == counts.segments && threadIdx.x == 0) offsets[end] = base;
}

template <class Word>
Word* scan(const Counts& counts, Stream stream) {
  Workspace scratch = counts.scratch;
  Word* offsets = scratch.take<Word>(counts.rows * (counts.segments + 1));
  if (take_path("scan.lanes", counts.segments <= kMaxShortRow)) {
    const int log_lanes = std::bit_width(uint64_t(clamp(counts.segments, 1, kWarp) - 1));
    launch(scan_short_rows<Word>, {ceil_div(counts.rows << log_lanes, kThreads), kThreads}, stream, counts,
           log_lanes, offsets);
    return offsets;
  }

  const int64_t segments = std::max<int64_t>(counts.segments, 1);
  const int64_t wanted = ceil_div(Counts::kMaxChunks, counts.rows);
  const int64_t length = round_up(ceil_div(segments, wanted), kSpan);
  const Chunks chunks{length, static_cast<int>(ceil_div(segments, length))};
  const Grid grid{counts.rows * chunks.per_row, kThreads};
  Word* chunk_sums = nullptr;
  if (!take_path("scan.one_pass", chunks.per_row == 1 || segments <= kMaxRereadRow)) {
    take_path("scan.two_passes");
    chunk_sums = scratch.take<Word>(grid.blocks);
    launch(sum_chunks<Word>, grid, stream, counts, chunks, chunk_sums);
  }
  launch(scan_chunks<Word>, grid, stream, counts, chunks, chunk_sums, offsets);
  return offsets;
}

}  // namespace

Offsets scan_counts(const Counts& counts, Stream stream) {
  if (Counts::has_wide_offsets(counts.total))
    return {scan<uint64_t>(counts, stream), counts.segments + 1, true};
  return {scan<uint32_t>(counts, stream), counts.segments + 1, false};
}

}  // namespace gatherops
