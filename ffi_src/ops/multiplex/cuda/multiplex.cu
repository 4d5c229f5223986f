// Multiplex is a gather whose ids pick an array. The copy engine reads only the picked slices.
#include "engines/copy/cuda/table.cuh"
#include "ops/multiplex/plan.h"
#include "ops/multiplex/problem.h"

namespace gatherops {
namespace {

using namespace multiplexing;

constexpr int kMaxMaps = 4;  // distinct ones in a launch

// Where slices lie within the arrays. A stack is one array, whose inputs are `stride` slices apart.
template <class Index>
struct Layout {
  Divisor<Index> count;
  Index slice_bytes, entry_slices, stride;

  explicit Layout(const Multiplex& p)
      : count(p.picks.count),
        slice_bytes(p.slice_bytes),
        entry_slices(p.stacked ? p.picks.limit * p.rows : p.rows),
        stride(p.stacked ? p.rows : 0) {}

  __device__ const std::byte* find(const std::byte* array, const EntryMap<Index>& map, Index id,
                                   Index slice) const {
    return slice_at(array, map(count.quotient(slice)) * entry_slices + id * stride + count.remainder(slice),
                    slice_bytes);
  }
};

// For a few arrays with one compact map.
struct CompactSource {
  Layout<CompactIndex> layout;
  PickReader<CompactIndex> pick;
  EntryMap<CompactIndex> map;
  const std::byte* arrays[kFewArrays];

  __device__ Origin locate(CompactIndex slice, int) const {
    const CompactIndex id = pick(slice);
    const std::byte* array = arrays[layout.stride ? 0 : id % kFewArrays];
    return {layout.find(array, map, id, slice), id == kNoPick<CompactIndex>};
  }
};

// Serves the inputs from `first` up to `end`. The first launch fills the slices of later inputs, and the
// later launches copy what they do not serve onto itself.
struct GeneralSource {
  Layout<GeneralIndex> layout;
  PickReader<GeneralIndex> pick;
  const std::byte* out;
  GeneralIndex first, end;
  EntryMap<GeneralIndex> maps[kMaxMaps];
  uint8_t map_of[kManyArrays];
  const std::byte* arrays[kManyArrays];

  __device__ Origin locate(GeneralIndex slice, int) const {
    const GeneralIndex id = pick(slice);
    if (id < first || id >= end) return {slice_at(out, slice, layout.slice_bytes), first == 0};
    const int array = layout.stride ? 0 : id - first;
    return {layout.find(arrays[array], maps[map_of[array]], id, slice), false};
  }
};

bool is_compact(const Multiplex& p) {
  if (p.inputs.size() > kFewArrays || !is_compact(p.picks, p.batch)) return false;
  const int64_t entries = entries_of(p.inputs[0].map, p.batch);
  return are_compact({entries * p.rows * (p.stacked ? p.picks.limit : 1), p.slice_bytes}) &&
         std::all_of(p.inputs.begin(), p.inputs.end(), [&](const Batched& input) {
           return is_compact(input.map, p.batch) && entries_of(input.map, p.batch) == entries;
         });
}

// Launches for as many arrays from `first` on as fit the parameters, and returns the first that is left.
size_t launch_from(const Multiplex& p, const Copy& copy, size_t first, Stream stream) {
  GeneralSource source{Layout<GeneralIndex>(p), {p.picks, p.batch}, p.out, first};
  std::vector<BatchMap> maps;
  size_t end = first;
  for (; end < std::min(first + kManyArrays, p.inputs.size()); ++end) {
    const Batched& input = p.inputs[end];
    const size_t map = std::find(maps.begin(), maps.end(), input.map) - maps.begin();
    if (map == kMaxMaps) break;
    if (map == maps.size()) source.maps[map] = {maps.emplace_back(input.map), p.batch};
    source.arrays[end - first] = input.data;
    source.map_of[end - first] = map;
  }
  source.end = p.stacked ? p.picks.limit : end;
  copy_through_table(copy, source, into(p.out), stream);
  return end;
}

}  // namespace

void run(const Multiplex& p, Stream stream) {
  Copy copy{p.batch * p.picks.count, p.slice_bytes, 0, p.fill};
  for (const Batched& input : p.inputs) copy.source_bits |= address_of(input.data);
  if (is_compact(p)) {
    CompactSource source{Layout<CompactIndex>(p), {p.picks, p.batch}, {p.inputs[0].map, p.batch}};
    for (size_t i = 0; i < p.inputs.size(); ++i) source.arrays[i] = p.inputs[i].data;
    if (try_compact_copy(copy, source, p.out, stream)) return;
  }
  for (size_t next = 0; next < p.inputs.size();) next = launch_from(p, copy, next, stream);
}

}  // namespace gatherops
