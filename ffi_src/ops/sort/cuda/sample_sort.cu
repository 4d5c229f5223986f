// Sample sort: splitters from a sample divide each row into buckets that fit a block, which sorts them on
// chip. So the data is read twice and written twice, whatever the width of the keys. A row with too many
// buckets for one level, on an H100 one of over about ten million keys, is first split into parts.
//
// It is chosen for keys of 4 or 8 bytes, in contiguous rows that several blocks share.
#include "ops/sort/cuda/sample_sort.h"

#include <cmath>
#include <memory>
#include <utility>

#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "ops/sort/cuda/kernels.h"

namespace gatherops::sorting {
namespace {

constexpr int kStaticSharedBytes = 5 << 10;  // at least what the kernels declare and the driver reserves
constexpr int kMaxClusterRow = 16384;        // of 4-byte keys, up to which a cluster is as quick
constexpr int kMinTileThreads = 128, kMidTileThreads = 256, kMaxTileThreads = 512;
constexpr int kSmallBucketThreads = 256;
// A tile has a run for each bucket, so more buckets mean shorter runs. From the first of these numbers on,
// the runs share sectors and need some L1. From the second, larger buckets pay. Beyond the third, a row is
// first split into parts.
constexpr int kBucketsForCache = 128, kBucketsForWhole = 1200, kMaxBuckets = 1400;

// More samples make the buckets more even, so that they can be fuller. At each of these fills, fewer than one
// bucket in 10,000 overflows. Larger problems repay more samples.
struct Evenness {
  int oversampling;
  double fill;
  int64_t max_keys;  // on one multiprocessor
};
constexpr Evenness kEvenness[] = {{8, 0.3, 1536}, {16, 0.42, 6144}, {32, 0.54, 32768}, {64, 0.64, INT64_MAX}};

SamplePlan plan_with(SamplePlan plan, int bucket_threads, const Evenness& evenness) {
  plan.bucket_threads = bucket_threads;
  plan.oversampling = evenness.oversampling;
  plan.buckets = std::ceil(plan.n / (evenness.fill * plan.capacity()));
  return plan;
}

// The most threads with which so many blocks fit this much shared memory.
int bucket_threads_for(SamplePlan plan, int blocks, int bytes) {
  plan.bucket_threads = kWarp;
  const int warp_bytes = bucket_shared_bytes(plan);
  return std::min((bytes / blocks - kStaticSharedBytes) / warp_bytes * kWarp,
                  SamplePlan::kMaxThreads / blocks);
}

// Small buckets are sorted soonest, but take more samples. So a small problem gets the smallest whose samples
// are quick to rank. Otherwise two blocks share a multiprocessor, and hide each other's barriers.
SamplePlan plan_buckets(const SamplePlan& p) {
  const int processors = multiprocessors(), room = max_shared_bytes();
  const int half = bucket_threads_for(p, 2, room), whole = bucket_threads_for(p, 1, room);
  int level = 0;
  while (p.parts * p.n / processors > kEvenness[level].max_keys) ++level;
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
  const bool spares_a_pass = p.with_indices && large.bucket_digits() < small.bucket_digits();
  return spares_a_pass || plan.buckets >= kBucketsForWhole ? large : small;
}

// Tiles grow with the number of buckets, to keep the runs long. Large ones leave room for a second block.
SamplePlan plan_for(const Sort& p, int parts) {
  SamplePlan plan = plan_buckets({.parts = p.rows() * parts,
                                  .n = ceil_div(p.n, parts),
                                  .key_bytes = p.type.bytes,
                                  .with_indices = p.indices != nullptr,
                                  .is_split = parts > 1});
  if (has_bad_luck("luck.sort.even_buckets")) plan.buckets = std::max(plan.buckets / 2, 2);
  const int fewest = plan.is_split ? kMidTileThreads : kMinTileThreads;
  plan.tile_threads = clamp(std::bit_ceil<uint32_t>(plan.buckets), fewest, kMaxTileThreads);
  const auto room = [&] { return max_shared_bytes() / (plan.tile_threads > kMidTileThreads ? 2 : 1); };
  while (plan.tile_threads > kMinTileThreads && tile_shared_bytes(plan) + kStaticSharedBytes > room()) {
    plan.tile_threads -= 2 * kWarp;
  }
  return plan;
}

// Each doubling of the parts adds a level to their search tree and halves their runs, so they are few.
int parts_for(int64_t n) {
  constexpr int64_t kUsualParts = 64, kMinPart = 1 << 16, kMaxPart = 3 << 19;
  const int64_t wanted = std::max<int64_t>(std::bit_ceil<uint64_t>(ceil_div(n, kMaxPart)), kUsualParts);
  return clamp(std::min(wanted, n / kMinPart), 2, kMaxParts);
}

bool fits(const Sort& p, const SamplePlan& plan) {
  return plan.buckets > 1 && plan.buckets <= kMaxBuckets &&
         plan.most_tiles() <= SamplePlan::kRunsPerThread * plan.bucket_threads &&
         std::max(tile_shared_bytes(plan), bucket_shared_bytes(plan)) + kStaticSharedBytes <=
             max_shared_bytes() &&
         p.scratch.fits([&](Workspace& w) { plan.carve(w); });
}

// One of the results, as scratch until the last step writes it.
Workspace unwritten_result(const Sort& p) {
  void* data = p.indices ? p.indices : p.values;
  size_t bytes = p.rows() * p.n * sizeof(int32_t);
  std::align(Workspace::kAlignment, 1, data, bytes);
  return {data, int64_t(bytes)};
}

void sort_with(const Sort& p, const SamplePlan& plan, Stream stream) {
  Workspace scratch = p.scratch;
  SampleArrays arrays = plan.carve(scratch);
  if (plan.is_split) {
    arrays.for_samples = unwritten_result(p);
    split_into_parts(p, plan, arrays, stream);
  }
  find_splitters(p, plan, arrays, stream);
  partition_into_buckets(p, plan, arrays, stream);
  sort_each_bucket(p, plan, arrays, stream);
}

}  // namespace

bool try_sample_sort(const Sort& p, Stream stream) {
  if (p.inner > 1 || p.type.bytes < 4 || p.n <= (p.type.bytes == 8 ? kMaxRowWithoutScratch : kMaxClusterRow))
    return false;
  SamplePlan plan = plan_for(p, 1);
  if (!take_path("sort.sample", fits(p, plan))) {
    // A split gains too little over four radix passes to pay for int32, which often needs fewer.
    if (p.type.is_int32()) return false;
    plan = plan_for(p, parts_for(p.n));
    if (!take_path("sort.sample_parts", fits(p, plan))) return false;
  }
  sort_with(p, plan, stream);
  return true;
}

}  // namespace gatherops::sorting
