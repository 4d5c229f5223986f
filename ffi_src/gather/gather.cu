// Gather on the copy engine.
#include "copy/direct.cuh"
#include "copy/staged.cuh"
#include "copy/table.cuh"
#include "gather/problem.h"

namespace gatherops {
namespace {

template <class Index>
struct GatherSource {
  const std::byte* x;
  Index limit, slice_bytes;
  Divisor<Index> count;
  PickReader<Index> pick;
  EntryMap<Index> x_entry;

  explicit GatherSource(const Gather& p)
      : x(p.x.data),
        limit(p.picks.limit),
        slice_bytes(p.slice_bytes),
        count(p.picks.count),
        pick(p.picks, p.batch),
        x_entry(p.x.map, p.batch) {}

  __device__ Origin locate(Index slice, int) const {
    const Index id = pick(slice);
    return {slice_at(x, x_entry(count.quotient(slice)) * limit + id, slice_bytes), id == kNoPick<Index>};
  }
};

}  // namespace

void run(const Gather& p, Stream stream) {
  const bool rereads = p.picks.count > 1 || !p.x.map.is_identity();
  const Copy copy{p.batch * p.picks.count, p.slice_bytes, address_of(p.x.data), p.fill, rereads};
  const bool compact = is_compact(p.picks, p.batch) && is_compact(p.x.map, p.batch) &&
                       are_compact({entries_of(p.x.map, p.batch) * p.picks.limit, p.slice_bytes});
  if (compact) {
    const GatherSource<CompactIndex> source(p);
    if (try_staged_copy(copy, source, p.out, stream) || try_direct_copy(copy, source, into(p.out), stream))
      return;
    if (take_path("copy.compact_table")) return copy_through_table(copy, source, into(p.out), stream);
  }
  copy_through_table(copy, GatherSource<GeneralIndex>(p), into(p.out), stream);
}

}  // namespace gatherops
