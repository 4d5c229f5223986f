// Gather. The copy engine reads each picked slice once and writes it once.
//
// Where slices are single words and each entry picks most of its table, as when a payload follows sorted
// keys, every pick would fetch a whole sector for one word. A block then copies an entry's table into shared
// memory and picks from there, so that the table and the ids are read once.
#include "base/cuda/map_entry.cuh"
#include "engines/copy/cuda/table.cuh"
#include "ops/gather/problem.h"

namespace gatherops {
namespace {

constexpr int kMaxThreads = 1024, kItems = 8;

template <class Index>
struct GatherSource {
  PickedArray<Index> x;

  explicit GatherSource(const Gather& p) : x(p.x, p.picks, p.batch, p.slice_bytes) {}

  __device__ Origin locate(Index slice, int) const {
    const Index id = x.pick(slice), entry = x.own_entry(x.count.quotient(slice));
    return {slice_at(x.data, entry * x.limit + id, x.slice_bytes), id == kNoPick<Index>};
  }
};

template <class Word>
__global__ void __launch_bounds__(kMaxThreads) gather_on_chip(const __grid_constant__ Gather p) {
  extern __shared__ Vector shared[];
  Word* table = reinterpret_cast<Word*>(shared);
  const int limit = p.picks.limit, count = p.picks.count;
  const Word* x = reinterpret_cast<const Word*>(p.x.data) + map_entry(p.x.map, blockIdx.x) * limit;
  const int32_t* ids =
      static_cast<const int32_t*>(p.picks.ids.data) + map_entry(p.picks.map, blockIdx.x) * count;
  Word* out = reinterpret_cast<Word*>(p.out) + int64_t{blockIdx.x} * count;
#pragma unroll 4
  for (int i = threadIdx.x; i < limit; i += blockDim.x)
    __pipeline_memcpy_async(table + i, x + i, sizeof(Word));

#pragma unroll 1
  for (int begin = 0; begin < count; begin += kItems * blockDim.x) {
    const int first = begin + threadIdx.x;
    int picked[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) picked[i] = __ldg(ids + min(first + i * int(blockDim.x), count - 1));
    if (begin == 0) wait_for_async_copies();
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const int at = first + i * blockDim.x, id = max(0, min(picked[i], limit - 1));
      if (at < count) out[at] = p.picks.fill && id != picked[i] ? fill_word<Word>(p.fill, 0) : table[id];
    }
  }
}

// Returns false, having done nothing, if the problem does not suit.
bool try_gather_on_chip(const Gather& p, Stream stream) {
  const int64_t table_bytes = p.picks.limit * p.slice_bytes;
  const bool has_words = (p.slice_bytes == 4 || p.slice_bytes == 8) && p.picks.ids.is_int32() &&
                         (address_of(p.x.data) | address_of(p.out)) % p.slice_bytes == 0;
  const bool pays = gathering::table_on_chip_pays(p.batch, p.picks.count, p.picks.limit, multiprocessors());
  if (!take_path("gather.on_chip", has_words && pays && table_bytes <= max_shared_bytes())) return false;
  const int threads = std::min<int64_t>(round_up(ceil_div(p.picks.count, kItems), kWarp), kMaxThreads);
  launch(p.slice_bytes == 4 ? gather_on_chip<uint32_t> : gather_on_chip<uint64_t>,
         {p.batch, threads, table_bytes}, stream, p);
  return true;
}

}  // namespace

void run(const Gather& p, Stream stream) {
  if (try_gather_on_chip(p, stream)) return;
  const bool rereads = p.picks.count > 1 || !p.x.map.is_identity();
  const Copy copy{p.batch * p.picks.count, p.slice_bytes, address_of(p.x.data), p.fill, rereads};
  const bool compact = is_compact(p.picks, p.batch) && is_compact(p.x.map, p.batch) &&
                       are_compact({entries_of(p.x.map, p.batch) * p.picks.limit, p.slice_bytes});
  if (compact && try_compact_copy(copy, GatherSource<CompactIndex>(p), p.out, stream)) return;
  copy_through_table(copy, GatherSource<GeneralIndex>(p), into(p.out), stream);
}

}  // namespace gatherops
