// A gather of one slice from each of many tiny entries. A block loads a tile of whole entries into shared
// memory while it loads their ids, so no load waits for another. It reads all of x, and writes the result
// once.
//
// It is chosen for slices that are no whole words, where picking would fetch most of x anyway: memory
// delivers sectors in pairs.
#include "base/divisor.h"
#include "base/paths.h"
#include "engines/copy/cuda/words.cuh"
#include "ops/gather/cuda/on_chip.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256, kMaxItems = 8;
constexpr int kMaxSlices = 4, kMaxEntryBytes = 3 * kSectorBytes, kMaxTileBytes = 32 << 10;

struct Tiles {
  int entries;              // a multiple of kVectorBytes, so that every tile is aligned
  Divisor<uint32_t> width;  // words in a slice
};

template <class Word>
__global__ void __launch_bounds__(kThreads)
    gather_whole_entries(const __grid_constant__ Gather p, Tiles tiles) {
  // The entries, then a slice of fill, and then for each entry the word at which its pick begins.
  extern __shared__ Vector shared[];
  const int64_t first = int64_t{blockIdx.x} * tiles.entries;
  const int entries = min(p.batch - first, int64_t{tiles.entries}), limit = p.picks.limit;
  const int width = tiles.width.value(), entry_words = limit * width, fill_at = tiles.entries * entry_words;
  Word* const words = reinterpret_cast<Word*>(shared);
  uint16_t* const sources = reinterpret_cast<uint16_t*>(words + fill_at + kMaxEntryBytes / sizeof(Word));

  int ids[kMaxItems];
#pragma unroll
  for (int i = 0; i < kMaxItems; ++i) {
    const int entry = i * kThreads + threadIdx.x;
    ids[i] = entry < entries ? __ldg(static_cast<const int32_t*>(p.picks.ids.data) + first + entry) : 0;
  }
  constexpr int kPerVector = kVectorBytes / sizeof(Word);
  const Word* x = reinterpret_cast<const Word*>(p.x.data) + first * entry_words;
  const int vectors = entries * entry_words / kPerVector, loose = vectors * kPerVector + threadIdx.x;
#pragma unroll 4
  for (int i = threadIdx.x; i < vectors; i += kThreads)
    __pipeline_memcpy_async(shared + i, x + i * kPerVector, kVectorBytes);
  if (loose < entries * entry_words) words[loose] = x[loose];
  if (threadIdx.x < width) words[fill_at + threadIdx.x] = fill_word<Word>(p.fill, threadIdx.x * sizeof(Word));
#pragma unroll
  for (int i = 0; i < kMaxItems; ++i) {
    const int entry = i * kThreads + threadIdx.x, id = max(0, min(ids[i], limit - 1));
    if (entry < entries)
      sources[entry] = p.picks.fill && id != ids[i] ? fill_at : entry * entry_words + id * width;
  }
  wait_for_async_copies();

  const auto picked = [&](uint32_t at) {
    return words[sources[tiles.width.quotient(at)] + tiles.width.remainder(at)];
  };
  struct alignas(4) Group {
    Word at[4 / sizeof(Word)];
  };
  constexpr int kPerGroup = sizeof(Group) / sizeof(Word);
  Word* const out = reinterpret_cast<Word*>(p.out) + first * width;
  const int groups = entries * width / kPerGroup, last = groups * kPerGroup + threadIdx.x;
#pragma unroll 2
  for (int i = threadIdx.x; i < groups; i += kThreads) {
    Group group;
#pragma unroll
    for (int j = 0; j < kPerGroup; ++j) group.at[j] = picked(i * kPerGroup + j);
    reinterpret_cast<Group*>(out)[i] = group;
  }
  if (last < entries * width) out[last] = picked(last);
}

}  // namespace

bool try_gather_whole_entries(const Gather& p, Stream stream) {
  const int64_t entry_bytes = p.picks.limit * p.slice_bytes;
  const bool is_plain = p.picks.count == 1 && p.picks.ids.is_int32() && p.picks.map.is_identity() &&
                        p.x.map.is_identity() &&
                        (address_of(p.x.data) | address_of(p.out)) % kVectorBytes == 0;
  const bool suits = p.picks.limit > 0 && p.picks.limit <= kMaxSlices && entry_bytes <= kMaxEntryBytes &&
                     p.slice_bytes > 4 && p.slice_bytes % 4 != 0;
  if (!take_path("gather.whole_entries", is_plain && suits)) return false;
  const int most = std::min<int>(kMaxTileBytes / entry_bytes, kMaxItems * kThreads);
  const int entries = tile_size_for(p.batch, kVectorBytes, most / kVectorBytes * kVectorBytes);
  const auto launch_with = [&]<class Word>(Word) {
    launch(gather_whole_entries<Word>,
           {ceil_div(p.batch, entries), kThreads, entries * (entry_bytes + 2) + kMaxEntryBytes}, stream, p,
           Tiles{entries, Divisor<uint32_t>(p.slice_bytes / sizeof(Word))});
  };
  p.slice_bytes % 2 ? launch_with(uint8_t{}) : launch_with(uint16_t{});
  return true;
}

}  // namespace gatherops
