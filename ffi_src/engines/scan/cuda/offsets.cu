// Scans counts into offsets. Short rows take a warp scan, and other rows a block that scans tile after tile:
// both read the counts once. A few long rows take reduce-then-scan, which reads them twice. It sums chunks in
// one launch and scans them in the next, so that no block waits for another and no flags need to be cleared.
#include "engines/scan/cuda/offsets.cuh"

#include <algorithm>
#include <bit>

#include "base/paths.h"
#include "engines/scan/plan.h"

namespace gatherops {
namespace {

using namespace scanning;

constexpr int kThreads = 512;
constexpr int kTileCounts = kThreads * kCountsPerThread;

template <class Word>
__global__ void __launch_bounds__(kThreads) scan_short_rows(Counts counts, int log_lanes, Word* offsets) {
  const CappedSum<Word> add{Word(counts.total)};
  const int lanes = 1 << log_lanes, lane = threadIdx.x & (lanes - 1);
  const int64_t row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> log_lanes;
  const bool has_row = row < counts.rows;
  offsets += row * counts.offset_stride();
  if (has_row && lane == 0) offsets[0] = 0;
  Word base = 0;
  for (int first = 0; first < counts.segments; first += lanes) {
    const int i = first + lane;
    const bool has_count = has_row && i < counts.segments;
    const Word sum = add(base, warp_scan(Word(has_count ? counts(row, i) : 0), add, lanes));
    if (has_count) offsets[i + 1] = sum;
    base = __shfl_sync(kAllLanes, sum, lanes - 1, lanes);
  }
}

// The counts from `begin` to `end` of a row.
struct Chunk {
  int64_t row, begin, end;
  int number;  // in the row

  __device__ Chunk(const Counts& counts, Chunks chunks)
      : row(blockIdx.x / chunks.per_row), number(blockIdx.x % chunks.per_row) {
    begin = number * chunks.length;
    end = min(begin + chunks.length, counts.segments);
  }
};

template <class Word>
__global__ void __launch_bounds__(kThreads) sum_chunks(Counts counts, Chunks chunks, Word* chunk_sums) {
  const CappedSum<Word> add{Word(counts.total)};
  const Chunk chunk(counts, chunks);
  Word sum = 0;
  for (int64_t i = chunk.begin + threadIdx.x * kCountsPerThread; i < chunk.end; i += kTileCounts) {
    const auto items = load_counts<Word>(counts, chunk.row * counts.segments + i, chunk.end - i);
    for (Word count : items.at) sum = add(sum, count);
  }
  sum = block_scan<kThreads>(sum, add).total;
  if (threadIdx.x == 0) chunk_sums[blockIdx.x] = sum;
}

template <class Word>
__global__ void __launch_bounds__(kThreads)
    scan_chunks(Counts counts, Chunks chunks, const Word* chunk_sums, Word* offsets) {
  const CappedSum<Word> add{Word(counts.total)};
  const Chunk chunk(counts, chunks);
  Word sum = 0;
  if (chunk.number > 0) {
    chunk_sums += blockIdx.x - chunk.number;
    for (int c = threadIdx.x; c < chunk.number; c += kThreads) sum = add(sum, chunk_sums[c]);
    sum = block_scan<kThreads>(sum, add).total;
    __syncthreads();
  }
  offsets += chunk.row * counts.offset_stride();
  sum = scan_tiles<kThreads>(counts, chunk.row * counts.segments + chunk.begin, chunk.end - chunk.begin, sum,
                             add, offsets + chunk.begin);
  if (chunk.end == counts.segments && threadIdx.x == 0) offsets[chunk.end] = sum;
}

template <class Word>
const void* scan(const Counts& counts, Stream stream) {
  const int64_t segments = std::max<int64_t>(counts.segments, 1);
  Chunks chunks = chunks_for(counts.rows, segments);
  Workspace scratch = counts.scratch;
  const bool fits = scratch.fits([&](Workspace& w) { counts.carve(w, chunks.per_row); });
  if (!take_path("scan.reduce_then_scan", chunks.per_row > 1 && fits)) chunks = {segments, 1};
  const auto arrays = counts.carve(scratch, chunks.per_row);
  Word *offsets = static_cast<Word*>(arrays.first), *chunk_sums = static_cast<Word*>(arrays.second);

  if (take_path("scan.warps", warps_pay(counts.rows, segments))) {
    const int log_lanes = std::bit_width(uint64_t(std::min<int64_t>(segments, kWarp) - 1));
    launch(scan_short_rows<Word>, {ceil_div(counts.rows << log_lanes, kThreads), kThreads}, stream, counts,
           log_lanes, offsets);
    return offsets;
  }
  note_path("scan.blocks");
  const Grid grid{counts.rows * chunks.per_row, kThreads};
  if (chunks.per_row > 1) launch(sum_chunks<Word>, grid, stream, counts, chunks, chunk_sums);
  launch(scan_chunks<Word>, grid, stream, counts, chunks, chunk_sums, offsets);
  return offsets;
}

}  // namespace

Offsets offsets_of(const Counts& counts, Stream stream) {
  const bool wide = counts.has_wide_offsets();
  const void* data = counts.offsets ? counts.offsets
                     : wide         ? scan<uint64_t>(counts, stream)
                                    : scan<uint32_t>(counts, stream);
  return {static_cast<const uint32_t*>(data), counts.offset_stride(), wide};
}

}  // namespace gatherops
