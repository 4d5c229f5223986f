// Multiplex on the copy engine.
#include "copy/engine.cuh"
#include "multiplex/capacity.h"
#include "multiplex/problem.h"

namespace gatherops {
namespace {

constexpr int kMaxMaps = 4;  // distinct ones in a launch

// Serves the inputs from `first` up to `end`. The first launch fills the slices of later inputs, and the
// later launches copy what they do not serve onto itself. A stack is one array, whose inputs are `stride`
// apart.
template <int kCapacity>
struct MultiplexSource {
  Divisor<uint64_t> count;
  int64_t slice_bytes, entry_bytes, stride;
  int64_t first, end;
  std::byte* result;
  bool all_identity;
  Picks picks;
  const std::byte* arrays[kCapacity];
  uint8_t map_of[kCapacity];
  BatchMap maps[kMaxMaps];

  __device__ std::byte* out(int) const { return result; }
  __device__ bool is_plain() const { return picks.ids.is_int32() && picks.map.is_identity() && all_identity; }

  __device__ const std::byte* locate(int64_t slice, int) const {
    const int64_t entry = count.quotient(slice), row = count.remainder(slice), id = picks(entry, row);
    const bool served = id >= first && id < end;
    const int array = served && stride == 0 ? id - first : 0;
    const int64_t own_entry = all_identity ? entry : maps[map_of[array]](entry);
    const std::byte* source = arrays[array] + own_entry * entry_bytes + id * stride + row * slice_bytes;
    return served ? source : first == 0 ? nullptr : result + slice * slice_bytes;
  }
};

// Tells maps apart. A map is linear in the batch's coordinates, so it is known by its value one step along
// each dimension, and those entries all divide the batch.
class MapProbes {
 public:
  explicit MapProbes(int64_t batch) {
    for (int64_t d = 1; d * d <= batch; ++d) {
      if (batch % d == 0) entries_.insert(entries_.end(), {d % batch, batch / d % batch});
    }
  }

  bool agree(const BatchMap& a, const BatchMap& b) const {
    return std::all_of(entries_.begin(), entries_.end(), [&](int64_t entry) { return a(entry) == b(entry); });
  }

 private:
  std::vector<int64_t> entries_;
};

// Launches for as many arrays from `first` on as fit the parameters, and returns the first that is left.
template <int kCapacity>
size_t launch_from(const Multiplex& p, size_t first, Stream stream) {
  const int64_t input_bytes = p.rows * p.slice_bytes;
  MultiplexSource<kCapacity> source{.count = Divisor<uint64_t>(p.picks.count),
                                    .slice_bytes = p.slice_bytes,
                                    .entry_bytes = p.stacked ? p.picks.limit * input_bytes : input_bytes,
                                    .stride = p.stacked ? input_bytes : 0,
                                    .first = static_cast<int64_t>(first),
                                    .result = p.out,
                                    .all_identity = true,
                                    .picks = p.picks};
  Copy copy{p.batch * p.picks.count, p.slice_bytes, 0, address_of(p.out), p.fill};
  const MapProbes probes(p.batch);
  size_t end = first;
  for (int maps = 0; end < std::min(first + kCapacity, p.inputs.size()); ++end) {
    const Batched& input = p.inputs[end];
    int map = 0;
    while (map < maps && !probes.agree(source.maps[map], input.map)) ++map;
    if (map == kMaxMaps) break;
    if (map == maps) source.maps[maps++] = input.map;
    source.arrays[end - first] = input.data;
    source.map_of[end - first] = map;
    source.all_identity &= input.map.is_identity();
    copy.source_bits |= address_of(input.data);
  }
  source.end = p.stacked ? p.picks.limit : end;
  copy_slices(copy, source, stream);
  return end;
}

}  // namespace

void run(const Multiplex& p, Stream stream) {
  with_capacity(p.inputs.size(), [&](auto capacity) {
    size_t next = 0;
    do next = launch_from<capacity.value>(p, next, stream);
    while (next < p.inputs.size());
  });
}

}  // namespace gatherops
