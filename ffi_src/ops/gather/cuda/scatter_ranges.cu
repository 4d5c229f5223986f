// ScatterSum of up to some thousands of ids in one launch.
//
// A block takes a range of the targets (RangePlan). It reads all ids of its entry, and lists those in its
// range by target, with a counting sort. Its teams then sum equal parts of that list, so that a frequent
// target unbalances nothing. The updates are read once and the result is written once.
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/rank/cuda/instructions.cuh"
#include "engines/scan/cuda/block_scan.cuh"
#include "engines/sum/cuda/sums.cuh"
#include "ops/gather/cuda/scatter_sum.h"

namespace gatherops::sum {
namespace {

constexpr int kWarps = kThreads / kWarp;
constexpr int kBlocksPerProcessor = 4;
constexpr int kThreadIds = 64, kQuad = 4;
constexpr int kSinglesInFlight = 16, kQuadsInFlight = 8;
constexpr int kMaxTargets = RangePlan::kMaxTargets;
static_assert(kMaxTargets == kThreads && RangePlan::kMaxIds <= kThreadIds * kThreads);

struct Blocks {
  int range_bits;
  Divisor<uint32_t> strips;
  int columns;
  uint32_t slice_bytes;
  Teams teams;
};

struct alignas(4) Listed {
  uint16_t update, target;  // the target within the range
};

using Counters = int[kWarps][kMaxTargets];

// The number of this thread's j-th update. A thread takes four adjacent ones at a time.
__device__ int own_update(int j) { return (j / kQuad * kThreads + threadIdx.x) * kQuad + j % kQuad; }

// Counts the updates of each target that this warp finds, and notes their targets in `target_of`. Bit j of
// the result tells whether own_update(j) is in the range.
__device__ uint64_t find_updates(const Picks& picks, int entry, int range, int range_bits, int* counters,
                                 uint8_t* target_of) {
  const int64_t first = map_entry(picks.map, entry) * picks.count;
  const int count = picks.count, limit = picks.limit, low = -picks.fill, high = limit - !picks.fill;
  uint64_t marks = 0;
  // A first loop, without a branch for each id, marks those whose low bits name this range. A second one
  // visits only the marked ids.
  const auto find = [&]<int kIdsInFlight>(auto id_at, auto quad_at) {
#pragma unroll 1
    for (int round = 0; round < kThreadIds / kIdsInFlight; ++round) {
      // Blocks begin at different places, so that they fetch the ids from memory for each other.
      const int done = (round + blockIdx.x) * kIdsInFlight % kThreadIds, update = own_update(done);
      if (update >= count) continue;
      uint32_t found = 0;
#pragma unroll
      for (int j = 0; j < kIdsInFlight; j += kQuad) {
        const int4 quad = quad_at(update + j * kThreads);
        const int ids[] = {quad.x, quad.y, quad.z, quad.w};
#pragma unroll
        for (int i = 0; i < kQuad; ++i) {
          if (((max(low, min(ids[i], high)) ^ range) & ((1 << range_bits) - 1)) == 0) found |= 1u << (j + i);
        }
      }
      const int quads = min((count - update - 1) / (kQuad * kThreads) + 1, kIdsInFlight / kQuad);
      marks |= uint64_t{found & ~0u >> (32 - kQuad * quads)} << done;
    }
#pragma unroll 1
    for (uint64_t left = marks; left != 0; left &= left - 1) {
      const int j = __ffsll(left) - 1, update = own_update(j);
      const int id = update < count ? max(low, min(id_at(update), high)) : -1;
      if (unsigned(id) < limit) {
        atomicAdd(&counters[id >> range_bits], 1);
        target_of[update] = id >> range_bits;
      } else {
        marks ^= uint64_t{1} << j;
      }
    }
  };
  const auto find_singly = [&](auto id_at) {
    const auto within = [&](int update) { return id_at(min(update, count - 1)); };
    find.operator()<kSinglesInFlight>(id_at, [&](int first) {
      return int4{within(first), within(first + 1), within(first + 2), within(first + 3)};
    });
  };
  const int32_t* const ids = static_cast<const int32_t*>(picks.ids.data) + first;
  const auto int32_at = [&](uint32_t update) { return __ldg(ids + update); };
  if (!picks.ids.is_int32()) {
    find_singly([&](uint32_t update) -> int { return clamp(picks.ids[first + update], low, high); });
  } else if (count <= kSinglesInFlight * kThreads || count % kQuad || address_of(ids) % sizeof(int4)) {
    find_singly(int32_at);
  } else {
    find.operator()<kQuadsInFlight * kQuad>(int32_at, [&](int update) {
      return __ldg(reinterpret_cast<const int4*>(ids + min(update, count - kQuad)));
    });
  }
  return marks;
}

// Lists the range's updates by target: target t gets the places from starts[t] up to starts[t + 1]. Their
// order depends on the ids alone. Few lanes have an update in the range, so this ranks just those, and does
// not use the rank engine, which works on whole warps. It ends with a barrier.
__device__ void list_by_target(const Picks& picks, int entry, int range, int range_bits, Counters& counters,
                               Listed* list, int* starts) {
  const int lane = threadIdx.x % kWarp;
  int* own_counters = counters[threadIdx.x / kWarp];
  uint8_t* target_of = reinterpret_cast<uint8_t*>(list + picks.count);
#pragma unroll
  for (int target = 0; target < kMaxTargets; target += kWarp) own_counters[target + lane] = 0;
  __syncwarp();
  uint64_t marks = find_updates(picks, entry, range, range_bits, own_counters, target_of);
  __syncthreads();

  int in_warp[kWarps], in_target = 0;
#pragma unroll
  for (int warp = 0; warp < kWarps; ++warp) in_target += in_warp[warp] = counters[warp][threadIdx.x];
  int next = starts[threadIdx.x] = block_scan(in_target).before;
#pragma unroll
  for (int warp = 0; warp < kWarps; next += in_warp[warp++]) counters[warp][threadIdx.x] = next;
  if (threadIdx.x == kMaxTargets - 1) starts[kMaxTargets] = next;
  __syncthreads();

#pragma unroll 1
  for (uint32_t busy = __ballot_sync(kAllLanes, marks != 0); marks != 0;) {
    const int update = own_update(__ffsll(marks) - 1), target = target_of[update];
    const uint32_t peers = __match_any_sync(busy, target);
    const int place = own_counters[target], rank = __popc(peers & ((1u << lane) - 1));
    list[place + rank] = {uint16_t(update), uint16_t(target)};
    __syncwarp(busy);
    if (rank == 0) own_counters[target] = place + __popc(peers);
    __syncwarp(busy);
    marks &= marks - 1;
    busy = __ballot_sync(busy, marks != 0);
  }
  __syncthreads();
}

// One column of an array's slices.
template <class Float>
class Column {
 public:
  __device__ Column(const std::byte* array, int64_t first_slice, uint32_t slice_bytes, int64_t column)
      : first_(opaque(array + first_slice * slice_bytes + column * sizeof(Float))),
        slice_bytes_(slice_bytes) {}

  __device__ Float* operator[](uint32_t slice) const {
    return reinterpret_cast<Float*>(const_cast<std::byte*>(first_) + uint64_t{slice} * slice_bytes_);
  }

 private:
  const std::byte* first_;
  uint32_t slice_bytes_;
};

template <class Columns>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    sum_ranges(const __grid_constant__ ScatterSum p, const __grid_constant__ Blocks blocks) {
  using Float = typename Columns::Float;
  constexpr int kInFlight = Columns::kCount > 4 ? 6 : 8;
  extern __shared__ Listed list[];  // and after it a byte for each id
  __shared__ int starts[kMaxTargets + 1];
  __shared__ union {
    Counters counters;
    decltype(Sums<Columns>::values) heads[kThreads];  // of targets that began in an earlier team's part
  } shared;
  const int bits = blocks.range_bits, block = blocks.strips.quotient(blockIdx.x), entry = block >> bits;
  const int range = block - (entry << bits);
  const int64_t strip_begin = int64_t{blocks.strips.remainder(blockIdx.x)} * blocks.columns;
  list_by_target(p.picks, entry, range, bits, shared.counters, list, starts);

  const Columns own(blocks.teams.lane(), min(int64_t{blocks.columns}, p.width - strip_begin));
  const Column<const Float> x(p.updates.data, map_entry(p.updates.map, entry) * p.picks.count,
                              blocks.slice_bytes, strip_begin + own.first);
  const Column<Float> out(p.out, entry * p.picks.limit + range, blocks.slice_bytes, strip_begin + own.first);

  const int teams = blocks.teams.count, team = blocks.teams.team(), total = starts[kMaxTargets];
  const bool has_columns = team < teams && !own.is_empty();
  const int each = unsigned(total + teams - 1) / teams;
  const int begin = team * each, end = has_columns ? min(begin + each, total) : 0;
  Sums<Columns> sums;
  int target = begin < end ? list[begin].target : 0;
  const int head_target = starts[target] < begin ? target : -1;
#pragma unroll 1
  for (int first = begin; first < end; first += kInFlight) {
    decltype(own.load(x[0])) loaded[kInFlight];
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (j < end - first) loaded[j] = own.load(x[list[first + j].update]);
    }
#pragma unroll
    for (int j = 0; j < kInFlight; ++j) {
      if (j >= end - first) break;
      if (const int next = list[first + j].target; next != target) {
        if (target == head_target) shared.heads[threadIdx.x] = sums.values;
        if (target != head_target) sums.store(out[target << bits], own);
        sums = {}, target = next;
      }
      sums.add(loaded[j]);
    }
  }
  if (target == head_target) shared.heads[threadIdx.x] = sums.values;

  const int targets = has_columns ? ((p.picks.limit - 1 - range) >> bits) + 1 : 0;
#pragma unroll 1
  for (int other = team; other < targets; other += teams) {
    if (starts[other] == starts[other + 1]) Sums<Columns>().store(out[other << bits], own);
  }

  // A target may span several teams' parts. The team that began it adds what the later ones left in `heads`.
  __syncthreads();
  if (begin >= end || target == head_target) return;
  const auto* head = shared.heads + threadIdx.x;
#pragma unroll 1
  for (int next = begin + each, target_end = starts[target + 1]; next < target_end; next += each) {
    sums.add(*(head += blocks.teams.lanes.value()));
  }
  sums.store(out[target << bits], own);
}

}  // namespace

bool try_scatter_by_ranges(const ScatterSum& p, Stream stream) {
  const int64_t count = p.picks.count, limit = p.picks.limit, slice_bytes = p.width * bytes_of(p.type);
  const bool are_many = count > most_listed_ids(count, limit);
  if (!are_many || count > RangePlan::kMaxIds || std::max(limit, slice_bytes) > INT32_MAX) return false;
  bool suits = false;
  const bool vectors = are_vectors(p.updates.data, p.out, slice_bytes);
  with_columns(p.type, vectors, p.width, [&]<class Columns>(std::type_identity<Columns>) {
    const RangePlan plan(p.batch, count, limit, p.width,
                         {bytes_of(p.type), Columns::kCovered, kThreads * Columns::kCount});
    const int64_t shared_bytes = count * (sizeof(Listed) + 1);
    suits = take_path("scatter_sum.ranges", plan.pays && shared_bytes <= shared_room(sum_ranges<Columns>));
    if (!suits) return;
    const Blocks blocks{plan.range_bits, Divisor<uint32_t>(plan.strips), plan.columns, uint32_t(slice_bytes),
                        Teams(Columns::lanes(plan.columns))};
    launch(sum_ranges<Columns>, {plan.blocks, kThreads, shared_bytes}, stream, p, blocks);
  });
  return suits;
}

}  // namespace gatherops::sum
