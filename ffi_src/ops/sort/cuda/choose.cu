// Chooses the sort by what holds a row and keeps the GPU busy: one block, one cluster, or the whole device.
#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "ops/sort/cuda/kernels.h"

namespace gatherops {
namespace {

using namespace sorting;

bool try_one_block(const Sort& p, Stream stream) {
  if (take_path("sort.enumeration", p.n <= kMaxEnumeratedRow && p.rows() * p.n <= INT32_MAX)) {
    sort_by_enumeration(p, stream);
  } else if (take_path("sort.network", p.n <= (p.type.bytes == 1 ? kMaxNetworkRowOfBytes : kMaxNetworkRow))) {
    sort_by_network(p, stream);
  } else {
    return try_block_radix(p, stream);
  }
  return true;
}

}  // namespace

void run(const Sort& p, Stream stream) {
  const int processors = multiprocessors();
  if (prefers_blocks(p, processors) && try_one_block(p, stream)) return;
  if (try_sample_sort(p, stream)) return;

  // Clusters and Onesweep write contiguous rows. So interleaved rows are sorted into the spare copy in
  // scratch, and the results serve as the spare copy.
  const Plan plan = plan_onesweep(p, processors, onesweep_room(p));
  const bool has_room = plan.bytes() <= p.scratch.bytes_left();
  Arrays arrays = (has_room ? plan : plan_with(p, portable_tile(p.type.bytes))).carve(p.scratch);
  Sort rows = p;
  if (p.inner > 1 && p.values) std::swap(rows.values, arrays.spare.values);
  if (p.inner > 1) std::swap(rows.indices, arrays.spare.indices);

  const auto clusters = plan_clusters(p, processors);
  if (!clusters || !(p.type.bytes == 2 ? try_packed_clusters : try_clusters)(rows, *clusters, stream)) {
    if (!has_scratch(p) && try_one_block(p, stream)) return;
    if (!has_scratch(p) || !has_room) return sort_in_place(p, stream);
    sort_by_onesweep(rows, plan, arrays, stream);
  }
  if (p.inner > 1 && p.values) interleave(p, p.type.bytes, rows.values, p.values, stream);
  if (p.inner > 1 && p.indices) interleave(p, sizeof(int32_t), rows.indices, p.indices, stream);
}

}  // namespace gatherops
