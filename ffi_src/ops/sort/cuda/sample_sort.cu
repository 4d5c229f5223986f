// Sample sort: splitters from a sample divide each row into buckets that fit a block, which sorts them on
// chip. So the data is read twice and written twice, whatever the width of the keys.
//
// It is chosen for keys of 4 or 8 bytes, in contiguous rows that several blocks share, up to tens of
// millions.
#include "ops/sort/cuda/sample_sort.h"

#include <cmath>
#include <utility>

#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "ops/sort/cuda/kernels.h"

namespace gatherops::sorting {
namespace {

constexpr int kStaticSharedBytes = 5 << 10;  // at least what the kernels declare and the driver reserves
constexpr int kMaxClusterRow = 16384;        // of 4-byte keys, up to which a cluster is as quick
constexpr int kMinTileThreads = 128, kSmallBucketThreads = 256;
// A tile has a run for each bucket, so more buckets mean shorter runs. From the first of these numbers on,
// the runs share sectors and need some L1. From the second, larger buckets pay, and from the third the
// largest tiles.
constexpr int kBucketsForCache = 128, kBucketsForWhole = 1200, kBucketsForLargeTiles = 1920;
// Beyond the first, the splitters leave too little shared memory for a tile of 8-byte keys. Beyond the
// second, radix passes are nearly as quick for 4-byte keys with indices.
constexpr int kMaxBuckets = 4096, kMaxBucketsOfPairs = 2400;

// More samples make the buckets more even, so that they can be fuller. At each of these fills, fewer than one
// bucket in 10,000 overflows. Larger problems repay more samples.
struct Evenness {
  int oversampling;
  double fill;
  int64_t max_keys;  // on one multiprocessor
};
constexpr Evenness kEvenness[] = {{8, 0.3, 1536}, {16, 0.42, 6144}, {32, 0.54, 32768}, {64, 0.64, INT64_MAX}};

SamplePlan plan_with(const Sort& p, int bucket_threads, const Evenness& evenness) {
  SamplePlan plan{p.rows(),       p.n, p.type.bytes,         p.indices != nullptr, 0,
                  bucket_threads, 0,   evenness.oversampling};
  plan.buckets = std::ceil(p.n / (evenness.fill * plan.capacity()));
  return plan;
}

// The most threads with which so many blocks fit this much shared memory.
int bucket_threads_for(const Sort& p, int blocks, int bytes) {
  const int warp_bytes = bucket_shared_bytes(
      {.key_bytes = p.type.bytes, .with_indices = p.indices != nullptr, .bucket_threads = kWarp});
  return std::min((bytes / blocks - kStaticSharedBytes) / warp_bytes * kWarp,
                  SamplePlan::kMaxThreads / blocks);
}

// Small buckets are sorted soonest, but take more samples. So a small problem gets the smallest whose samples
// are quick to rank. Otherwise two blocks share a multiprocessor, and hide each other's barriers.
SamplePlan plan_buckets(const Sort& p) {
  const int processors = multiprocessors(), room = max_shared_bytes();
  const int half = bucket_threads_for(p, 2, room), whole = bucket_threads_for(p, 1, room);
  int level = 0;
  while (p.rows() * p.n / processors > kEvenness[level].max_keys) ++level;
  if (kEvenness[level].max_keys < INT64_MAX) {
    const std::pair<int, int> choices[] = {{std::min(kSmallBucketThreads, half), level},
                                           {half, level},
                                           {whole, level},
                                           {whole, std::max(level - 1, 0)}};
    for (const auto& [threads, its_level] : choices) {
      const SamplePlan plan = plan_with(p, threads, kEvenness[its_level]);
      if (plan.ranks_samples(processors, threads * threads / 2)) return plan;
    }
  }
  const SamplePlan plan = plan_with(p, half, kEvenness[level]);
  if (plan.buckets < kBucketsForCache) return plan;
  const SamplePlan small = plan_with(p, bucket_threads_for(p, 2, room - room / 8), kEvenness[level]);
  const SamplePlan large = plan_with(p, bucket_threads_for(p, 1, room - room / 8), kEvenness[level]);
  const bool spares_a_pass = p.indices && large.bucket_digits() < small.bucket_digits();
  return spares_a_pass || plan.buckets >= kBucketsForWhole ? large : small;
}

// Tiles grow with the number of buckets, to keep the runs long.
SamplePlan plan_for(const Sort& p) {
  SamplePlan plan = plan_buckets(p);
  if (!take_path("sort.sample_roomy")) plan.buckets = std::max(plan.buckets / 2, 2);  // for tests of overflow
  const int most =
      plan.buckets >= kBucketsForLargeTiles ? SamplePlan::kMaxThreads : SamplePlan::kMaxThreads / 2;
  plan.tile_threads = clamp(std::bit_ceil<uint32_t>(plan.buckets), kMinTileThreads, most);
  while (plan.tile_threads > kMinTileThreads &&
         tile_shared_bytes(plan) + kStaticSharedBytes > max_shared_bytes()) {
    plan.tile_threads -= kWarp;
  }
  return plan;
}

}  // namespace

bool try_sample_sort(const Sort& p, Stream stream) {
  const bool has_wide_keys = p.type.bytes == 8;
  if (p.inner > 1 || p.type.bytes < 4 || p.n <= (has_wide_keys ? kMaxRowWithoutScratch : kMaxClusterRow))
    return false;
  const SamplePlan plan = plan_for(p);
  const bool fits = plan.buckets > 1 &&
                    plan.buckets <= (p.indices && !has_wide_keys ? kMaxBucketsOfPairs : kMaxBuckets) &&
                    plan.tiles() <= SamplePlan::kRunsPerThread * plan.bucket_threads &&
                    std::max(tile_shared_bytes(plan), bucket_shared_bytes(plan)) + kStaticSharedBytes <=
                        max_shared_bytes() &&
                    p.scratch.fits([&](Workspace& w) { plan.carve(w); });
  if (!take_path("sort.sample", fits)) return false;
  Workspace scratch = p.scratch;
  const SampleArrays arrays = plan.carve(scratch);
  find_splitters(p, plan, arrays, stream);
  partition_into_buckets(p, plan, arrays, stream);
  sort_each_bucket(p, plan, arrays, stream);
  return true;
}

}  // namespace gatherops::sorting
