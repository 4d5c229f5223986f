// The thresholds of the sample sort, as measured on an H100, and how it chooses its sizes. No GPU is asked.
#pragma once

#include <cmath>
#include <utility>

#include "base/paths.h"
#include "ops/sort/cuda/sample_sort/steps.h"

namespace gatherops::sorting {

struct GpuLimits {
  int processors;
  int shared_bytes;  // the most that a block can have
  int overhead;      // what a block takes of those besides its dynamic shared memory
};

// Up to this length, a cluster is as quick.
constexpr int max_cluster_row(int key_bytes) { return key_bytes == 8 ? kMaxRowWithoutScratch : 16384; }

// A tile has a run for each bucket, so more buckets mean shorter runs. From kBucketsForCache on, the runs
// share sectors, and blocks leave some shared memory to the L1 cache. From kBucketsForWhole on, a bucket
// takes a whole multiprocessor. Beyond kMaxBuckets, a row is first split into parts.
constexpr int kBucketsForCache = 128, kBucketsForWhole = 1200, kMaxBuckets = 1400;

// More samples make the buckets more even, so that they can be fuller, and larger problems repay more
// samples. At each of these fills, fewer than one bucket in 10,000 overflows.
struct Evenness {
  int oversampling;
  double fill;
  int64_t max_keys;  // on one multiprocessor
};
constexpr Evenness kEvenness[] = {{8, 0.3, 1536}, {16, 0.42, 6144}, {32, 0.54, 32768}, {64, 0.64, INT64_MAX}};

// Small buckets are sorted soonest, but take more samples. So a small problem gets the smallest whose samples
// are quick to rank. Otherwise two blocks share a multiprocessor, and hide each other's barriers.
inline SamplePlan plan_buckets(SamplePlan p, const GpuLimits& gpu) {
  constexpr int kSmallBucketThreads = 256;
  p.bucket_threads = 32;
  // The most threads with which so many blocks fit this much shared memory.
  const auto threads_for = [&, warp_bytes = bucket_shared_bytes(p)](int blocks, int bytes) {
    return std::min((bytes / blocks - gpu.overhead) / warp_bytes * 32, SamplePlan::kMaxThreads / blocks);
  };
  const auto plan_with = [&](int threads, int level) {
    p.bucket_threads = threads;
    p.oversampling = kEvenness[level].oversampling;
    p.buckets = std::ceil(p.n / (kEvenness[level].fill * p.capacity()));
    return p;
  };
  const int half = threads_for(2, gpu.shared_bytes), whole = threads_for(1, gpu.shared_bytes);
  int level = 0;
  while (p.parts * p.n / gpu.processors > kEvenness[level].max_keys) ++level;
  if (kEvenness[level].max_keys < INT64_MAX) {
    for (const SamplePlan& plan :
         {plan_with(std::min(kSmallBucketThreads, half), level), plan_with(half, level),
          plan_with(whole, level), plan_with(whole, std::max(level - 1, 0))}) {
      if (plan.ranks_samples(gpu.processors, plan.bucket_threads * plan.bucket_threads / 2)) return plan;
    }
  }
  const SamplePlan plan = plan_with(half, level);
  if (plan.buckets < kBucketsForCache) return plan;
  const int beside_cache = gpu.shared_bytes - gpu.shared_bytes / 8;
  const SamplePlan small = plan_with(threads_for(2, beside_cache), level);
  const SamplePlan large = plan_with(threads_for(1, beside_cache), level);
  const bool spares_a_pass = p.with_indices && large.bucket_digits() < small.bucket_digits();
  return spares_a_pass || plan.buckets >= kBucketsForWhole ? large : small;
}

// Tiles grow with the number of buckets, to keep the runs long. Large ones leave room for a second block.
inline SamplePlan plan_sample_sort(const Sort& p, int parts, const GpuLimits& gpu) {
  constexpr int kMinThreads = 128, kMidThreads = 256, kMaxThreads = 512;
  SamplePlan plan = plan_buckets({.parts = p.rows() * parts,
                                  .n = ceil_div(p.n, parts),
                                  .key_bytes = p.type.bytes,
                                  .with_indices = p.indices != nullptr,
                                  .is_split = parts > 1},
                                 gpu);
  if (has_bad_luck("luck.sort.even_buckets")) plan.buckets = std::max(plan.buckets / 2, 2);
  plan.tile_threads =
      clamp(std::bit_ceil<uint32_t>(plan.buckets), plan.is_split ? kMidThreads : kMinThreads, kMaxThreads);
  const auto room = [&] {
    return gpu.shared_bytes / (plan.tile_threads > kMidThreads ? 2 : 1) - gpu.overhead;
  };
  while (plan.tile_threads > kMinThreads && tile_shared_bytes(plan) > room()) plan.tile_threads -= 64;
  return plan;
}

// Each doubling of the parts adds a level to their search tree and halves their runs, so they are few.
inline int parts_for(int64_t n) {
  constexpr int64_t kUsualParts = 64, kMinPart = 1 << 16, kMaxPart = 3 << 19;
  const int64_t wanted = std::max<int64_t>(std::bit_ceil<uint64_t>(ceil_div(n, kMaxPart)), kUsualParts);
  return clamp(std::min(wanted, n / kMinPart), 2, kMaxParts);
}

inline bool fits(const Sort& p, const SamplePlan& plan, const GpuLimits& gpu) {
  return plan.buckets > 1 && plan.buckets <= kMaxBuckets &&
         plan.most_tiles() <= SamplePlan::kRunsPerThread * plan.bucket_threads &&
         std::max(tile_shared_bytes(plan), bucket_shared_bytes(plan)) + gpu.overhead <= gpu.shared_bytes &&
         p.scratch.fits([&](Workspace& w) { plan.carve(w); });
}

}  // namespace gatherops::sorting
