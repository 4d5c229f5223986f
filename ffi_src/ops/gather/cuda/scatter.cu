// Scatter into zeros, for ids that do not repeat.
//   engine      Wide slices with one id for each entry are a gather from the result's side.
//   tiles       A block assembles a tile of the result in shared memory, from all updates of its entries.
//   zero_first  A memset, and then a thread for each word. For entries that many tiles would each read.
// The first two write the result once. The last writes the picked slices twice.
#include "engines/copy/cuda/table.cuh"
#include "ops/gather/problem.h"

namespace gatherops {
namespace {

using namespace gathering;

constexpr int kMinThreads = 256, kMaxThreads = 1024;
constexpr int kInFlight = 4;

template <class Index>
PickedArray<Index> updates_of(const Scatter& p) {
  return {p.updates, p.picks, p.batch, p.slice_bytes};
}

template <class Index>
struct SingleUpdateSource {
  Divisor<Index> limit;
  PickedArray<Index> updates;

  explicit SingleUpdateSource(const Scatter& p) : limit(p.picks.limit), updates(updates_of<Index>(p)) {}

  __device__ Origin locate(Index slice, int) const {
    const Index entry = limit.quotient(slice);
    const std::byte* source = slice_at(updates.data, updates.own_entry(entry), updates.slice_bytes);
    return {source, updates.pick(entry) != limit.remainder(slice)};
  }
};

// Calls put(place, word), in some thread of the block, for each word of the updates from `begin` to `end`
// that has a place in the result. A slice is `width` words.
template <class Word, int kItems, class Index, class Put>
__device__ void for_each_update(const PickedArray<Index>& updates, Divisor<Index> width, Index begin,
                                Index end, Put put) {
  const Word* words = reinterpret_cast<const Word*>(updates.data);
#pragma unroll 1
  for (Index first = begin + threadIdx.x; first < end; first += kItems * blockDim.x) {
    Word held[kItems];
    Index place[kItems];
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      const Index i = min(first + k * blockDim.x, end - 1), slice = width.quotient(i);
      const Index entry = updates.count.quotient(slice), id = updates.pick(slice);
      held[k] =
          __ldg(words + (i - (entry - updates.own_entry(entry)) * updates.count.value() * width.value()));
      place[k] =
          id == kNoPick<Index> ? id : (entry * updates.limit + id) * width.value() + width.remainder(i);
    }
#pragma unroll
    for (int k = 0; k < kItems; ++k) {
      if (first + k * blockDim.x < end && place[k] != kNoPick<Index>) put(place[k], held[k]);
    }
  }
}

// A tile is either whole entries of the result or a part of one.
struct EntryTiles {
  uint32_t batch, entry_words, update_words;
  uint32_t entries;  // in a tile
  uint32_t words;    // of each of them
  Divisor<uint32_t> per_entry, width;
};

template <class Word>
__global__ void __launch_bounds__(kMaxThreads, 1)
    scatter_tiles(EntryTiles tiles, PickedArray<CompactIndex> updates, Word* out) {
  extern __shared__ Vector shared[];
  const uint32_t first_entry = tiles.per_entry.quotient(blockIdx.x) * tiles.entries;
  const uint32_t skipped = tiles.per_entry.remainder(blockIdx.x) * tiles.words;
  const uint32_t entries = min(tiles.entries, tiles.batch - first_entry);
  const uint32_t begin = first_entry * tiles.entry_words + skipped;
  const uint32_t words = entries * min(tiles.words, tiles.entry_words - skipped);
  const StagedWords<Word> tile(shared, out + begin, words);

  tile.clear();
  __syncthreads();
  for_each_update<Word, kInFlight>(updates, tiles.width, first_entry * tiles.update_words,
                                   (first_entry + entries) * tiles.update_words,
                                   [&](uint32_t place, Word word) {
                                     if (place - begin < words) tile.data()[place - begin] = word;
                                   });
  __syncthreads();
  tile.store();
}

template <class Word>
__global__ void __launch_bounds__(kMinThreads)
    scatter_words(uint64_t words, Divisor<GeneralIndex> width,
                  const __grid_constant__ PickedArray<GeneralIndex> updates, Word* out) {
  const uint64_t begin = uint64_t{blockIdx.x} * kMinThreads;
  for_each_update<Word, 1>(updates, width, begin, min(begin + kMinThreads, words),
                           [&](uint64_t place, Word word) { out[place] = word; });
}

bool is_compact(const Scatter& p) {
  return is_compact(p.picks, p.batch) && is_compact(p.updates.map, p.batch) &&
         are_compact({p.batch * p.picks.limit, p.slice_bytes});
}

template <class Word>
void scatter(const Scatter& p, Stream stream) {
  constexpr int kWordBytes = sizeof(Word);
  Word* out = reinterpret_cast<Word*>(p.out);
  const int64_t width = p.slice_bytes / kWordBytes;
  const int64_t entry_words = p.picks.limit * width, update_words = p.picks.count * width;
  const int64_t longer = std::max(entry_words, update_words);

  const bool few = update_words <= kFewUpdateWords;
  const int capacity =
      few ? tile_size_for(p.batch * entry_words, kMinThreads, kTileBytes / kWordBytes)
          : std::min<int64_t>(entry_words, (max_shared_bytes() - 2 * kVectorBytes) / kWordBytes);
  const int64_t words = ceil_div(entry_words, ceil_div(entry_words, capacity));
  const int64_t per_entry = ceil_div(entry_words, words);

  const bool cheap = few || (per_entry <= kMaxRereads && p.batch >= kMinLargeEntries);
  if (take_path("scatter.tiles", cheap && is_compact(p) && are_compact({p.batch * longer}))) {
    const int64_t entries = std::max<int64_t>(capacity / longer, 1);
    const int64_t bytes = StagedWords<Word>::shared_bytes(entries * words);
    const EntryTiles tiles{uint32_t(p.batch),       uint32_t(entry_words), uint32_t(update_words),
                           uint32_t(entries),       uint32_t(words),       Divisor<uint32_t>(per_entry),
                           Divisor<uint32_t>(width)};
    Grid grid{ceil_div(p.batch, entries) * per_entry, kMinThreads, bytes};
    const bool block_is_alone = bytes > 3 * kTileBytes / 2 || grid.blocks <= multiprocessors();
    if (block_is_alone && update_words > kMinThreads * kInFlight) grid.threads = kMaxThreads;
    return launch(scatter_tiles<Word>, grid, stream, tiles, updates_of<CompactIndex>(p), out);
  }

  note_path("scatter.zero_first");
  check(cudaMemsetAsync(out, 0, p.batch * entry_words * kWordBytes, stream));
  if (const int64_t all = p.batch * update_words; all > 0) {
    launch(scatter_words<Word>, {ceil_div(all, kMinThreads), kMinThreads}, stream, all,
           Divisor<GeneralIndex>(width), updates_of<GeneralIndex>(p), out);
  }
}

}  // namespace

void run(const Scatter& p, Stream stream) {
  const uintptr_t source_bits = address_of(p.updates.data);
  const int word_bytes = std::min(common_word_bytes(p.slice_bytes | source_bits | address_of(p.out)), 8);
  if (take_path("scatter.engine", p.picks.count == 1 && p.slice_bytes >= kMinEngineWords * word_bytes)) {
    const Copy copy{p.batch * p.picks.limit, p.slice_bytes, source_bits};
    const bool done =
        is_compact(p) && try_direct_copy(copy, SingleUpdateSource<CompactIndex>(p), p.out, stream);
    if (done) return;
    return copy_through_table(copy, SingleUpdateSource<GeneralIndex>(p), into(p.out), stream);
  }
  with_word(word_bytes, [&]<class Word>(Word) { scatter<Word>(p, stream); });
}

}  // namespace gatherops
