// Gather on the copy engine.
#include "copy/engine.cuh"
#include "gather/problem.h"

namespace gatherops {
namespace {

struct GatherSource {
  Divisor<uint64_t> count;
  Gather p;

  __device__ std::byte* out(int) const { return p.out; }
  __device__ bool is_plain() const {
    return p.picks.ids.is_int32() && p.picks.map.is_identity() && p.x.map.is_identity();
  }

  __device__ const std::byte* locate(int64_t slice, int) const {
    const int64_t entry = count.quotient(slice), id = p.picks(entry, count.remainder(slice));
    return id == Picks::kNothing ? nullptr : p.x.data + (p.x.map(entry) * p.picks.limit + id) * p.slice_bytes;
  }
};

}  // namespace

void run(const Gather& p, Stream stream) {
  const Copy copy{.slices = p.batch * p.picks.count,
                  .slice_bytes = p.slice_bytes,
                  .source_bits = address_of(p.x.data),
                  .out_bits = address_of(p.out),
                  .fill = p.fill,
                  .rereads = p.picks.count > 1 || !p.x.map.is_identity()};
  copy_slices(copy, GatherSource{Divisor<uint64_t>(p.picks.count), p}, stream);
}

}  // namespace gatherops
