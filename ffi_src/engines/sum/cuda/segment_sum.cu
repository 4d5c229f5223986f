// Sequential segmented reduction, with a thread for each float of the result. It reads the input once, but a
// long segment keeps its threads busy alone. So it is chosen only for many tiny entries, which would not fill
// a block each, and where segment_tiles.cu has no room for its partial sums.
#include "engines/sum/segment_sum.h"

#include "base/paths.h"
#include "engines/scan/cuda/offsets.cuh"
#include "engines/sum/cuda/sums.cuh"
#include "engines/sum/plan.h"

namespace gatherops {
namespace sum {
namespace {

constexpr int kInFlight = 8;
constexpr int64_t kChunkSlices = 4096;  // are summed apart, so that a long sum stays accurate

template <class Float>
__global__ void __launch_bounds__(kThreads)
    sum_sequentially(const __grid_constant__ SegmentSum p, Offsets offsets, Divisor<uint64_t> width,
                     Divisor<uint64_t> segments) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x, out_slice = width.quotient(index);
  const int64_t entry = segments.quotient(out_slice), segment = segments.remainder(out_slice);
  if (entry >= p.batch) return;
  const int64_t row = p.counts.map(entry), total = p.counts.total, end = offsets(row, segment + 1);
  const Float* x =
      reinterpret_cast<const Float*>(p.x.data) + p.x.map(entry) * total * p.width + width.remainder(index);
  const OneColumn<Float> own(0, 1);
  Sums<OneColumn<Float>> sums;
#pragma unroll 1
  for (int64_t begin = offsets(row, segment); begin < end; begin += kChunkSlices) {
    Sums<OneColumn<Float>> chunk;
    const int n = min(end - begin, kChunkSlices);
    if (p.order) {
      const int32_t* order = p.order + row * total + begin;
      chunk.template add_each<2>(n, [&] { return own.load(x + *order++ * p.width); });
    } else {
      chunk.template add_slices<kInFlight>(x + begin * p.width, p.width, n, own);
    }
    sums.add(chunk.values);
  }
  sums.store(reinterpret_cast<Float*>(p.out) + index, own);
}

}  // namespace
}  // namespace sum

void run(const SegmentSum& p, Stream stream) {
  using namespace sum;
  const int64_t segments = p.counts.segments;
  const int64_t entry_bytes = (p.counts.total + segments) * p.width * bytes_of(p.type);
  const bool are_tiny = !p.order && p.batch >= kMinTinyEntries && entry_bytes <= kMaxTinyEntryBytes;
  if (!are_tiny && try_tiles(p, stream)) return;
  note_path("segment_sum.sequential");
  const Offsets offsets = offsets_of(p.counts, stream);
  with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    launch(sum_sequentially<Float>, {ceil_div(p.batch * segments * p.width, kThreads), kThreads}, stream, p,
           offsets, Divisor<uint64_t>(p.width), Divisor<uint64_t>(segments));
  });
}

}  // namespace gatherops
