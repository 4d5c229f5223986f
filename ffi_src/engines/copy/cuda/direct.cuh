// The copy through registers, for compact problems with wide slices or slices of whole vectors. Each thread
// locates the vectors that it moves, so a load waits only for its id. No shared memory or barrier is needed.
#pragma once

#include "engines/copy/cuda/copy.cuh"

namespace gatherops {

constexpr int kDirectVectorsInFlight = 2;
constexpr int kDirectShiftedInFlight = 4;

struct DirectPlan {
  Divisor<uint32_t> slice_bytes;
  uint32_t total_bytes;
  MoveOptions options;
};

// The bound on blocks leaves each thread the registers to keep its loads in flight.
template <int kMover, int kInFlight, class Source>
__global__ void __launch_bounds__(kCopyThreads,
                                  resident_blocks(kCopyThreads, kMover == kShiftedMover ? 5 : 8))
    copy_direct(DirectPlan plan, const __grid_constant__ Source source, std::byte* out) {
  constexpr uint32_t kTileBytes = kInFlight * step_bytes(kMover);
  const uint32_t begin = blockIdx.x * kTileBytes;
  const Borders tile{static_cast<int>(min(kTileBytes, plan.total_bytes - begin)), plan.slice_bytes, begin};
  const auto origin_of = [&](uint32_t slice) {
    Origin origin = source.locate(slice, 0);
    origin.address += static_cast<int32_t>(begin - slice * plan.slice_bytes.value());
    return origin;
  };
  out += begin;
  const MoveOptions options{plan.options.fill, kInFlight == 1 && plan.options.evict_sources};
  move_round<kMover, kInFlight>(tile, 0, origin_of, options, out);
  if constexpr (kMover == kShiftedMover) move_borders(tile, origin_of, plan.options.fill, out);
}

// For a Source with a CompactIndex. Returns false, having done nothing, if the copy does not suit.
template <class Source>
bool try_direct_copy(const Copy& copy, const Source& source, std::byte* out, Stream stream) {
  const int64_t total_bytes = copy.slices * copy.slice_bytes;
  const int mover = choose_mover(copy, address_of(out));
  const bool suits =
      mover == kVectorBytes || (mover == kShiftedMover && copy.slice_bytes >= kMinDirectShiftedBytes);
  if (!take_path("copy.direct", suits && are_compact({total_bytes}) && !copy.should_interleave()))
    return false;

  // Where the sources are single sectors, a second load in flight only crowds the caches. They would also
  // push out of L2 a result that could stay there for its reader.
  const bool scattered = !copy.rereads && copy.slice_bytes <= kSectorBytes;
  const bool evict_sources = scattered && total_bytes <= device_attribute(cudaDevAttrL2CacheSize);
  const DirectPlan plan{
      Divisor<uint32_t>(copy.slice_bytes), uint32_t(total_bytes), {copy.fill, evict_sources}};
  const auto start = [&]<int kMover, int kInFlight>() {
    const Grid grid{ceil_div(total_bytes, kInFlight * step_bytes(kMover)), kCopyThreads};
    launch(copy_direct<kMover, kInFlight, Source>, grid, stream, plan, source, out);
  };
  if (mover == kShiftedMover) {
    start.template operator()<kShiftedMover, kDirectShiftedInFlight>();
  } else if (take_path("copy.one_vector", total_bytes <= kMaxOneVectorBytes || scattered)) {
    start.template operator()<kVectorBytes, 1>();
  } else {
    start.template operator()<kVectorBytes, kDirectVectorsInFlight>();
  }
  return true;
}

}  // namespace gatherops
