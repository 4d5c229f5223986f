// The first step of a sample sort (Frazer and McKellar, 1970): order a sample of each row or part, and keep
// evenly spaced ones as splitters. Elements compare by key and then by position. So no two are equal, and the
// sizes of the buckets follow one distribution, whatever the data.
//
// A few samples are ranked by enumeration, in one launch. More are gathered and sorted like any rows.
#include <random>

#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "engines/rank/cuda/instructions.cuh"
#include "ops/sort/cuda/sample_sort/steps.h"

namespace gatherops::sorting {
namespace {

constexpr int kThreads = 256;
constexpr int kRankThreads = 1024;
constexpr int kRankedPerWarp = 4;
constexpr int kMaxRankedSamples = SamplePlan::kMaxRankedSamples;

template <class Key>
struct Splitters {
  const Key* x;
  const Part* parts;  // null if they are the rows
  int64_t n;          // of a row
  KeyCodec<Key> codec;
  Sampling of_row;
  uint32_t oversampling, count;  // of splitters in a part
  Key* keys;
  uint32_t* positions;

  __device__ const Key* elements(uint32_t part) const { return x + (parts ? parts[part].offset : part * n); }
  __device__ Sampling sampling(uint32_t part) const {
    return parts ? Sampling(parts[part].n, of_row.count, of_row.seed) : of_row;
  }

  __device__ void write(int64_t part, uint32_t splitter, Key key, uint32_t position) const {
    keys[part * count + splitter] = key;
    positions[part * count + splitter] = position;
  }
};

// Each block loads all samples of its part. A warp takes kRankedPerWarp of them at a time, and counts the
// samples that come before each: the earlier ones that are not greater, and the later ones that are less.
template <class Key>
__global__ void __launch_bounds__(kRankThreads) rank_samples(Splitters<Key> s, uint32_t blocks_per_part) {
  __shared__ Key keys[kMaxRankedSamples];
  const uint32_t part = blockIdx.x / blocks_per_part, samples = s.of_row.count, lane = threadIdx.x % kWarp;
  const Key* const x = s.elements(part);
  const Sampling sampling = s.sampling(part);
  Key loaded[kMaxRankedSamples / kRankThreads];
#pragma unroll
  for (int i = 0; i < kMaxRankedSamples / kRankThreads; ++i) {
    const uint32_t sample = i * kRankThreads + threadIdx.x;
    loaded[i] = sample < samples ? x[sampling.position(sample)] : 0;
  }
#pragma unroll
  for (int i = 0; i < kMaxRankedSamples / kRankThreads; ++i) {
    const uint32_t sample = i * kRankThreads + threadIdx.x;
    keys[sample] = sample < samples ? s.codec.encode(loaded[i]) : ~Key{0};
  }
  __syncthreads();

  // The part's warps are numbered across its blocks first, so that the blocks get equal shares.
  const uint32_t warp = threadIdx.x / kWarp * blocks_per_part + blockIdx.x % blocks_per_part;
  const uint32_t step = blocks_per_part * (kRankThreads / kWarp) * kRankedPerWarp;
  for (uint32_t first = warp * kRankedPerWarp; first < samples; first += step) {
    Key mine[kRankedPerWarp];
    uint32_t ranks[kRankedPerWarp], not_before[kRankedPerWarp];
    const uint32_t beside = first / kWarp * kWarp + lane;
#pragma unroll
    for (int i = 0; i < kRankedPerWarp; ++i) {
      mine[i] = keys[first + i];
      ranks[i] = beside < first + i && keys[beside] == mine[i];
      not_before[i] = 0;
    }
#pragma unroll 4
    for (uint32_t other = lane; other < beside; other += kWarp) {
#pragma unroll
      for (int i = 0; i < kRankedPerWarp; ++i) add_if_less(not_before[i], mine[i], keys[other]);
    }
#pragma unroll 4
    for (uint32_t other = beside; other < samples; other += kWarp) {
#pragma unroll
      for (int i = 0; i < kRankedPerWarp; ++i) add_if_less(ranks[i], keys[other], mine[i]);
    }
    uint32_t rank = 0;
#pragma unroll
    for (int i = 0; i < kRankedPerWarp; ++i) {
      const uint32_t sum = warp_sum(ranks[i] + first / kWarp - not_before[i]);
      if (lane == i && first + i < samples) rank = sum;
    }
    if (rank > 0 && rank % s.oversampling == 0 && rank <= s.count * s.oversampling) {
      s.write(part, rank / s.oversampling - 1, keys[first + lane], sampling.position(first + lane));
    }
  }
}

template <class Key>
__global__ void gather_samples(Splitters<Key> s, uint32_t total, Key* samples) {
  const uint32_t i = blockIdx.x * kThreads + threadIdx.x;
  const uint32_t part = i / s.of_row.count;
  if (i < total) samples[i] = s.elements(part)[s.sampling(part).position(i % s.of_row.count)];
}

template <class Key>
__global__ void pick_splitters(Splitters<Key> s, uint32_t total, const Key* sorted, const int32_t* order) {
  const uint32_t i = blockIdx.x * kThreads + threadIdx.x;
  if (i >= total) return;
  const uint32_t part = i / s.count, splitter = i % s.count;
  const uint32_t from = part * s.of_row.count + (splitter + 1) * s.oversampling;
  s.write(part, splitter, s.codec.encode(sorted[from]), s.sampling(part).position(order[from]));
}

template <class Key>
void find(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays, Stream stream) {
  // The seed is random, so that nobody can build an input that gives uneven buckets or parts. The result does
  // not depend on it.
  static const uint64_t seed = uint64_t{std::random_device()()} << 32 | std::random_device()();
  const Splitters<Key> s{static_cast<const Key*>(plan.is_split ? arrays.elements : p.x),
                         arrays.parts,
                         p.n,
                         KeyCodec<Key>(p.type, p.descending),
                         Sampling(p.n, plan.samples(), seed),
                         uint32_t(plan.oversampling),
                         uint32_t(plan.buckets - 1),
                         static_cast<Key*>(arrays.splitter_keys),
                         arrays.splitter_positions};
  const int64_t samples = plan.samples(), total = plan.parts * samples, processors = multiprocessors();
  if (take_path("sort.sample_ranked", plan.ranks_samples(processors))) {
    const int64_t blocks_per_part = clamp(processors / plan.parts, 1, ceil_div(samples, kWarp));
    return launch(rank_samples<Key>, {plan.parts * blocks_per_part, kRankThreads}, stream, s,
                  uint32_t(blocks_per_part));
  }
  Workspace scratch = arrays.for_samples;
  Key* const gathered = scratch.take<Key>(total);
  Key* const sorted = scratch.take<Key>(total);
  int32_t* const order = scratch.take<int32_t>(total);
  launch(gather_samples<Key>, {ceil_div(total, kThreads), kThreads}, stream, s, uint32_t(total), gathered);
  run(Sort{plan.parts, samples, 1, p.type, p.descending, gathered, sorted, order, scratch,
           /*has_few_digits=*/false},
      stream);
  launch(pick_splitters<Key>, {ceil_div(plan.parts * s.count, kThreads), kThreads}, stream, s,
         uint32_t(plan.parts * s.count), sorted, order);
}

}  // namespace

void find_splitters(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays, Stream stream) {
  with_wide_word(p.type.bytes, [&]<class Key>(Key) { find<Key>(p, plan, arrays, stream); });
}

}  // namespace gatherops::sorting
