// Sample sort: splitters from a sample divide each row into buckets that fit a block, which sorts them on
// chip. So the data is read twice and written twice, whatever the width of the keys. A row with too many
// buckets for one level, on an H100 one of over about ten million keys, is first split into parts.
//
// It is chosen for keys of 4 or 8 bytes, in contiguous rows that several blocks share.
#include <memory>

#include "base/cuda/launch.cuh"
#include "ops/sort/cuda/kernels.h"
#include "ops/sort/cuda/sample_sort/plan.h"

namespace gatherops::sorting {

bool try_sample_sort(const Sort& p, Stream stream) {
  if (p.inner > 1 || p.type.bytes < 4 || p.n <= max_cluster_row(p.type.bytes)) return false;
  if (has_few_digits(p, /*would_split=*/false)) return false;
  const int static_bytes = max_shared_bytes() - std::min(tile_room(p.type.bytes), bucket_room(p.type.bytes));
  const GpuLimits gpu{multiprocessors(), max_shared_bytes(),
                      static_bytes + device_attribute(cudaDevAttrReservedSharedMemoryPerBlock)};
  SamplePlan plan = plan_sample_sort(p, 1, gpu);
  if (!take_path("sort.sample", fits(p, plan, gpu))) {
    if (has_few_digits(p, /*would_split=*/true)) return false;
    plan = plan_sample_sort(p, parts_for(p.n), gpu);
    if (!take_path("sort.sample_parts", fits(p, plan, gpu))) return false;
  }

  Workspace scratch = p.scratch;
  SampleArrays arrays = plan.carve(scratch);
  if (plan.is_split) {
    // The parts fill the scratch, so the samples use one of the results until the last steps write it.
    void* result = p.indices ? p.indices : p.values;
    size_t bytes = p.rows() * p.n * sizeof(int32_t);
    std::align(Workspace::kAlignment, 1, result, bytes);
    arrays.for_samples = Workspace(result, bytes);
    split_into_parts(p, plan, arrays, stream);
  }
  find_splitters(p, plan, arrays, stream);
  partition_into_buckets(p, plan, arrays, stream);
  sort_each_bucket(p, plan, arrays, stream);
  if (plan.is_split) sort_misfit_parts(p, plan, arrays, stream);
  return true;
}

}  // namespace gatherops::sorting
