// Radix select in registers, by one block for each row. It reads the row once and writes the k results. With
// a pyramid it selects once for each level, from the top down, and below the top reads only k chunks.
//
// It is chosen whenever each of those selections fits a block's registers.
#include "engines/select/cuda/block_select.cuh"

#include "ops/top_k/cuda/kernels.h"

namespace gatherops::topk {
namespace {

constexpr int kMaxThreads = 1024;

// A thread makes kLoads loads of kThreadItems adjacent items.
template <class Key, int kLoads>
__global__ void __launch_bounds__(kMaxThreads)
    block_select(const __grid_constant__ Levels levels, KeyOrder<Key> order, uint32_t k, Selected out) {
  extern __shared__ int32_t picks[];  // [k]: positions in the level last selected from, ascending
  __shared__ BlockHistogram histogram;
  histogram.clear();

  KeyRange<KeyWord<Key>> range;
  int level = levels.count - 1;
  // A short top level is spread over twice the threads.
  if (const RowReader<Key> top(levels.level[level], blockIdx.x);
      kLoads > 1 && level > 0 && top.n <= blockDim.x * kThreadItems) {
    pick_best(top, {top.first_of_thread(threadIdx.x)}, order, k, true, range, histogram, picks);
    --level;
  }
  for (; level >= 0; --level) {
    const bool is_top = level == levels.count - 1;
    const RowReader<Key> row(levels.level[level], blockIdx.x);
    uint32_t first[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      const uint32_t load = threadIdx.x * kLoads + i;
      first[i] = is_top ? row.first_of_thread(load)
                        : row.first_in_chunks(picks, k, levels.level[level].chunk_shift, load);
    }
    pick_best(row, first, order, k, is_top, range, histogram, picks);
  }

  const RowReader<Key> row(levels.level[0], blockIdx.x);
  const int64_t offset = int64_t{blockIdx.x} * k;
  Key* values = static_cast<Key*>(out.values);
  if (out.ranked) {
    return rank_picks<kMaxRankedK>(row, picks, k, order, [&](int rank, int32_t position, Key bits) {
      values[offset + rank] = bits;
      out.indices[offset + rank] = position;
    });
  }
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < k; i += blockDim.x) {
    out.indices[offset + i] = picks[i];
    if (values) values[offset + i] = __ldg(row.data + picks[i]);
  }
}

constexpr int most_loads(int key_bytes) { return block_capacity(key_bytes) / (kMaxThreads * kThreadItems); }

int64_t most_keys(const TopK& p, const Levels& levels) {
  int64_t keys = levels.top().slots(p.type.bytes);
  for (int i = 0; i + 1 < levels.count; ++i) keys = std::max(keys, p.k << levels.level[i].chunk_shift);
  return keys;
}

}  // namespace

bool fits_block(const TopK& p, const Levels& levels) {
  return with_word(p.type.bytes, [&]<class Key>(Key) {
    return most_keys(p, levels) <= block_capacity(sizeof(Key)) &&
           4 * p.k <= shared_room(block_select<Key, most_loads(sizeof(Key))>);
  });
}

void select_in_blocks(const TopK& p, const Levels& levels, const Selected& out, Stream stream) {
  const int64_t loads = ceil_div(most_keys(p, levels), kThreadItems);
  const int per_thread =
      loads > kMaxThreads || load_of(p).prefers_two_loads(loads) ? most_loads(p.type.bytes) : 1;
  const int threads = round_up(std::max(ceil_div(loads, per_thread), out.ranked ? p.k : 0), kWarp);
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(per_thread == 1 ? block_select<Key, 1> : block_select<Key, most_loads(sizeof(Key))>,
           {p.rows, threads, 4 * p.k}, stream, levels, KeyOrder<Key>(p.type, p.largest), uint32_t(p.k), out);
  });
}

}  // namespace gatherops::topk
