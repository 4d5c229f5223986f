// The last step of a sample sort: each block gathers one bucket from its runs in all tiles, sorts it in
// shared memory, and writes it to the results. Scratch is read once. Neighbouring blocks take neighbouring
// runs, so the cache serves the sectors that short runs share.
//
// By rare chance a bucket exceeds its block. It then goes to the results in pieces, and is sorted there
// (WindowWalk).
#include "base/divisor.h"
#include "engines/rank/cuda/range_sort.cuh"
#include "ops/sort/cuda/sample_sort/steps.h"

namespace gatherops::sorting {
namespace {

using Shape = RangeSortShape;
static_assert(Shape::kItems == SamplePlan::kItems);

// Offsets in shared memory, which starts with the bucket's elements.
struct Layout {
  int indices, work, order, bytes;

  explicit Layout(const SamplePlan& plan)
      : indices(plan.capacity() * plan.key_bytes),
        work(indices + plan.with_indices * plan.capacity() * sizeof(int32_t)),
        order(work + Shape::work_bytes(plan.bucket_threads)),
        bytes(order + Shape::order_bytes(plan.bucket_threads)) {}
};

// A bucket's place in its sorted part.
struct Extent {
  uint32_t start, size;
};

// Finds where in scratch the element of each slot lies. A bucket's runs fill its slots in the order of their
// tiles. The table has a bit for each slot at which a run begins, so counting bits gives a slot's run, and
// adding that run's shift to the slot gives its place in scratch.
class RunTable {
 public:
  // Builds the table for the window that follows the first `skipped` elements of the bucket. `starts` points
  // at the start of the bucket's run in the first tile. `shifts` has room for a run in every tile. The whole
  // block calls it, and it ends with a barrier.
  __device__ __forceinline__ Extent build(Shape shape, const uint16_t* starts, const SamplePlan& plan,
                                          const Runs& runs, uint32_t skipped, uint32_t* shifts) {
    constexpr int kMaxShare = SamplePlan::kRunsPerThread;
    const uint32_t lane = shape.thread % kWarp, first_tile = shape.thread * runs.share;
    const bool has_runs = shape.warp < runs.warps;
    uint32_t begins[kMaxShare] = {}, ends[kMaxShare] = {};
    uint32_t slot = 0, run = 0;  // where the thread's first run goes, and its number among those not empty
    if (has_runs) {
#pragma unroll
      for (int i = 0; i < kMaxShare; ++i) {
        if (i >= runs.share) break;
        const uint16_t* of_tile = starts + (first_tile + i) * (plan.buckets + 1);
        if (first_tile + i < runs.tiles) begins[i] = __ldg(of_tile), ends[i] = __ldg(of_tile + 1);
      }
      uint32_t start = 0, size = 0, filled = 0;
#pragma unroll
      for (int i = 0; i < kMaxShare; ++i)
        start += begins[i], size += ends[i] - begins[i], filled += ends[i] > begins[i];
      // One scan sums both the elements and the runs that have any, of which a warp has at most 128.
      const uint32_t own = size << 8 | filled, through = warp_scan(own);
      start = warp_sum(start);
      if (lane == kWarp - 1) sums_[shape.warp] = {start, through};
      slot = (through - own) >> 8;
      run = (through - own) & 0xff;
    }
    if (shape.thread < plan.capacity() / Shape::kGroup) heads_[shape.thread] = {};
    __syncthreads();

    const uint2 sums = lane < runs.warps ? sums_[lane] : uint2{};
    if (has_runs) {
      const uint32_t earlier = lane < shape.warp ? sums.y : 0;
      slot += warp_sum(earlier >> 8) - skipped;
      run += warp_sum(earlier & 0xff);
#pragma unroll
      for (int i = 0; i < kMaxShare; ++i) {
        if (i >= runs.share) break;
        if (ends[i] == begins[i]) continue;
        shifts[run] = (first_tile + i) * plan.tile_size() + begins[i] - slot;
        const uint32_t end = slot + ends[i] - begins[i];
        mark(run++, max(int(slot), 0), min(int(end), plan.capacity()));
        slot = end;
      }
    }
    __syncthreads();
    return {warp_sum(sums.x), warp_sum(sums.y >> 8)};
  }

  // Calls f(item, slot, its run) for the thread's slots.
  template <class F>
  __device__ __forceinline__ void for_each_slot(Shape shape, uint32_t count, F f) const {
    const uint32_t up_to_me = (2u << shape.thread % kWarp) - 1;
    shape.for_each_group(count, [&](int item, uint32_t slot) {
      const uint4 group = heads_[slot / Shape::kGroup];
      const uint32_t heads[Shape::kGroupItems] = {group.x, group.y, group.z, group.w};
      uint32_t run = first_runs_[slot / Shape::kGroup];
#pragma unroll
      for (int i = 0; i < Shape::kGroupItems; ++i) {
        f(item + i, slot + i * kWarp, run + __popc(heads[i] & up_to_me));
        run += __popc(heads[i]);
      }
    });
  }

 private:
  static constexpr int kMaxGroups = SamplePlan::kMaxThreads * Shape::kItems / Shape::kGroup;

  // Notes that `run` fills the slots from `first` to `end`.
  __device__ __forceinline__ void mark(uint32_t run, int first, int end) {
    if (first < end && first % Shape::kGroup) {
      atomicOr(reinterpret_cast<uint32_t*>(heads_) + first / kWarp, 1u << first % kWarp);
    }
#pragma unroll 1
    for (int group = (first + Shape::kGroup - 1) / Shape::kGroup; group * Shape::kGroup < end; ++group) {
      first_runs_[group] = run;
    }
  }

  uint4 heads_[kMaxGroups];          // a bit for each slot at which a run begins, except the first of a group
  uint16_t first_runs_[kMaxGroups];  // the run of each group's first slot
  uint2 sums_[kWarp];                // of each warp: the starts of its runs, and the total of its scan
};

// A block's elements and their indices, in shared memory. The indices are null if they are not wanted.
template <class Key>
struct Window {
  Shape shape;
  Key* elements;
  int32_t* indices;

  template <bool kIsSplit>
  __device__ __forceinline__ void gather(const RunTable& table, const uint32_t* shifts, uint32_t count,
                                         const SampleArrays& arrays, int64_t offset) const {
    const Key* const scratch = opaque(static_cast<const Key*>(arrays.elements) + offset);
    Key loaded[Shape::kItems] = {};
    int32_t moved[Shape::kItems] = {};
    const auto place_of = [&](uint32_t slot, uint32_t run) { return min(slot, count - 1) + shifts[run]; };
    if (kIsSplit && indices) {
      const int32_t* const positions = opaque(arrays.indices + offset);
      table.for_each_slot(shape, count, [&](int item, uint32_t slot, uint32_t run) {
        const uint32_t from = place_of(slot, run);
        loaded[item] = __ldg(scratch + from);
        moved[item] = __ldg(positions + from);
      });
      shape.for_each_slot(count, [&](int item, uint32_t slot) { indices[slot] = moved[item]; });
    } else if (indices) {
      const int16_t* const moves = opaque(arrays.moves + offset);
      table.for_each_slot(shape, count, [&](int item, uint32_t slot, uint32_t run) {
        const uint32_t from = indices[slot] = place_of(slot, run);
        loaded[item] = __ldg(scratch + from);
        moved[item] = __ldg(moves + from);
      });
      shape.for_each_slot(count, [&](int item, uint32_t slot) { indices[slot] += moved[item]; });
    } else {
      table.for_each_slot(shape, count, [&](int item, uint32_t slot, uint32_t run) {
        loaded[item] = __ldg(scratch + place_of(slot, run));
      });
    }
    shape.for_each_slot(count, [&](int item, uint32_t slot) { elements[slot] = loaded[item]; });
  }

  // Loads a window of an oversized bucket from the results. Without values, the elements come from the row
  // `x` of the input.
  __device__ __forceinline__ void reload(uint32_t count, const Key* x, const Key* values,
                                         const int32_t* from) const {
#pragma unroll 1
    for (uint32_t slot = shape.thread; slot <= ((count - 1) | (Shape::kGroup - 1)); slot += blockDim.x) {
      const uint32_t rank = min(slot, count - 1);
      if (indices) indices[slot] = from[rank];
      elements[slot] = values ? values[rank] : x[from[rank]];
    }
    __syncthreads();
  }

  __device__ __forceinline__ void write(uint32_t count, const uint16_t* order, Key* to_values,
                                        int32_t* to_indices) const {
    constexpr int kItems = Shape::kGroupItems;
#pragma unroll 1
    for (uint32_t first = shape.warp * Shape::kGroup; first < count; first += blockDim.x * kItems) {
      const uint32_t rank = first + shape.thread % kWarp;
      const int left = count - rank;
      uint32_t slots[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i) slots[i] = i * kWarp < left ? order[rank + i * kWarp] : 0;
      const auto copy = [&](const auto* from, auto* to) {
#pragma unroll
        for (int i = 0; i < kItems; ++i) {
          const auto word = from[slots[i]];
          if (i * kWarp < left) to[i * kWarp] = word;
        }
      };
      if (to_values) copy(elements, opaque(to_values + rank));
      if (indices) copy(indices, opaque(to_indices + rank));
    }
  }
};

template <class Key, bool kIsSplit>
__global__ void __launch_bounds__(SamplePlan::kMaxThreads)
    sort_buckets(Sort p, KeyCodec<Key> codec, SamplePlan plan, SampleArrays arrays, Runs runs,
                 Divisor<uint32_t> buckets, Layout layout) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ RunTable table;
  uint16_t* const order = reinterpret_cast<uint16_t*>(shared + layout.order);
  uint32_t* const shifts = reinterpret_cast<uint32_t*>(order);

  // Inside the loop, this test would cost registers that the sort needs.
  if (kIsSplit && !plan.has_room_for(arrays.parts[buckets.quotient(blockIdx.x)].n)) return;
  Extent extent;
#pragma unroll 1
  for (WindowWalk walk(plan.capacity());;) {
    const Shape shape;
    const Window<Key> window{
        shape, reinterpret_cast<Key*>(shared),
        plan.with_indices ? reinterpret_cast<int32_t*>(shared + layout.indices) : nullptr};
    const uint32_t id = buckets.quotient(blockIdx.x), bucket = blockIdx.x - id * buckets.value();
    const Part part = kIsSplit ? arrays.parts[id] : Part{id * p.n, uint32_t(p.n), id * runs.tiles, runs, id};
    const uint16_t* const starts = arrays.run_starts + int64_t{part.first_tile} * (plan.buckets + 1) + bucket;
    if (walk.is_gathering()) extent = table.build(shape, starts, plan, part.runs, walk.first(), shifts);
    const uint32_t count = min(extent.size - walk.first(), plan.capacity());
    const int64_t first = part.offset + (extent.start + walk.first());
    Key* const values = p.values ? static_cast<Key*>(p.values) + first : nullptr;
    int32_t* const indices = p.indices ? p.indices + first : nullptr;
    if (walk.is_gathering()) {
      window.template gather<kIsSplit>(table, shifts, count, arrays, part.offset);
    } else {
      window.reload(count, static_cast<const Key*>(p.x) + part.row * p.n, values, indices);
    }
    RangeSort<Key>(shape, window.elements, count, codec, shared + layout.work, order)
        .run(/*is_stable=*/plan.with_indices);
    window.write(count, order, values, indices);
    if (!walk.advance(extent.size)) return;
    __syncthreads();
  }
}

}  // namespace

int bucket_shared_bytes(const SamplePlan& plan) { return Layout(plan).bytes; }

int bucket_room(int key_bytes) {
  return key_bytes == 4 ? shared_room(sort_buckets<uint32_t, true>)
                        : shared_room(sort_buckets<uint64_t, true>);
}

void sort_each_bucket(const Sort& p, const SamplePlan& plan, const SampleArrays& arrays, Stream stream) {
  const Layout layout(plan);
  with_wide_word(p.type.bytes, [&]<class Key>(Key) {
    launch(plan.is_split ? sort_buckets<Key, true> : sort_buckets<Key, false>,
           {plan.parts * plan.buckets, plan.bucket_threads, layout.bytes}, stream, p,
           KeyCodec<Key>(p.type, p.descending), plan, arrays, Runs(plan.most_tiles(), plan.bucket_threads),
           Divisor<uint32_t>(plan.buckets), layout);
  });
}

}  // namespace gatherops::sorting
