// Gather, which reads each picked slice once and writes it once. It runs on the copy engine, unless the
// result is so small that only latency counts, or a kernel of on_chip.h takes it.
#include "engines/copy/cuda/table.cuh"
#include "ops/gather/cuda/on_chip.h"

namespace gatherops {
namespace {

constexpr int kResidentBlocks = 8;  // of kCopyThreads, on a multiprocessor

template <class Index>
struct GatherSource {
  PickedArray<Index> x;

  explicit GatherSource(const Gather& p) : x(p.x, p.picks, p.batch, p.slice_bytes) {}

  __device__ Origin locate(Index slice, int) const {
    const Index id = x.pick(slice), entry = x.own_entry(x.count.quotient(slice));
    return {slice_at(x.data, entry * x.limit + id, x.slice_bytes), id == kNoPick<Index>};
  }
};

// blockIdx.y is an entry that picks one slice, so that no arithmetic comes before the load of its id.
template <bool kFills>
__global__ void __launch_bounds__(kCopyThreads)
    gather_one_wave(const int32_t* ids, const Vector* x, Vector* out, int limit, uint32_t width, Fill fill) {
  const int id = __ldg(ids + blockIdx.y), clamped = max(0, min(id, limit - 1));
  const uint32_t at = blockIdx.x * kCopyThreads + threadIdx.x;
  Vector held = fill_word<Vector>(fill, 0);
  if (!kFills || id == clamped)
    held = __ldg(x + ((blockIdx.y * limit + clamped) * width + min(at, width - 1)));
  if (at < width) out[blockIdx.y * width + at] = held;
}

// Returns false, having done nothing, unless each entry picks one slice of vectors and all blocks run at
// once.
bool try_one_wave(const Gather& p, Stream stream) {
  const int64_t width = p.slice_bytes / kVectorBytes, tiles = ceil_div(width, kCopyThreads);
  const bool plain = p.picks.count == 1 && p.picks.limit > 0 && p.picks.ids.is_int32() &&
                     p.picks.map.is_identity() && p.x.map.is_identity();
  const bool aligned = (p.slice_bytes | address_of(p.x.data) | address_of(p.out)) % kVectorBytes == 0;
  // Blocks that are mostly idle are not worth starting in numbers.
  const int64_t most_blocks = multiprocessors() * (2 * width >= kCopyThreads ? kResidentBlocks : 1);
  const bool small = p.batch * tiles <= most_blocks && are_compact({p.batch * p.picks.limit * width});
  if (!take_path("gather.one_wave", plain && aligned && small)) return false;
  const cudaLaunchConfig_t config{dim3(tiles, p.batch), dim3(kCopyThreads), 0, stream};
  check(cudaLaunchKernelEx(&config, p.picks.fill ? gather_one_wave<true> : gather_one_wave<false>,
                           static_cast<const int32_t*>(p.picks.ids.data),
                           reinterpret_cast<const Vector*>(p.x.data), reinterpret_cast<Vector*>(p.out),
                           p.picks.limit, width, p.fill));
  return true;
}

}  // namespace

void run(const Gather& p, Stream stream) {
  if (try_one_wave(p, stream) || try_gather_whole_entries(p, stream) || try_gather_on_chip(p, stream)) return;
  const bool rereads = p.picks.count > 1 || !p.x.map.is_identity();
  const Copy copy{p.batch * p.picks.count, p.slice_bytes, address_of(p.x.data), p.fill, rereads};
  const bool compact = is_compact(p.picks, p.batch) && is_compact(p.x.map, p.batch) &&
                       are_compact({entries_of(p.x.map, p.batch) * p.picks.limit, p.slice_bytes});
  if (compact && try_compact_copy(copy, GatherSource<CompactIndex>(p), p.out, stream)) return;
  copy_through_table(copy, GatherSource<GeneralIndex>(p), into(p.out), stream);
}

}  // namespace gatherops
