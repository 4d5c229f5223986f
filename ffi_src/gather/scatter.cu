// Scatter. Wide slices with one id go to the copy engine. Otherwise a block assembles its tile of the result
// in shared memory, unless that would read too many ids for nothing.
#include "copy/engine.cuh"
#include "gather/problem.h"

namespace gatherops {
namespace {

constexpr int kMinEngineBytes = 64;
constexpr int kThreads = 512;
constexpr int kInFlight = 4;
constexpr int kTileBytes = 32 << 10;
constexpr int kMaxTileBytes = 64 << 10;  // for rows with so many updates that each tile should cover more
constexpr int kMaxUpdatesPerWord = 3;    // that a block may look at for each word of its tile

struct SingleUpdateSource {
  Divisor<uint64_t> limit;
  Scatter p;

  __device__ std::byte* out(int) const { return p.out; }
  __device__ bool is_plain() const {
    return p.picks.ids.is_int32() && p.picks.map.is_identity() && p.updates.map.is_identity();
  }

  __device__ const std::byte* locate(int64_t slice, int) const {
    const int64_t entry = limit.quotient(slice);
    const bool picked = p.picks(entry, 0) == limit.remainder(slice);
    return picked ? p.updates.data + p.updates.map(entry) * p.slice_bytes : nullptr;
  }
};

// The words of the updates, numbered from the start of some entry. Index must hold those numbers.
template <class Word, class Index>
struct Updates {
  Divisor<Index> count, width;
  Scatter p;

  explicit Updates(const Scatter& p)
      : count(std::max<int64_t>(p.picks.count, 1)), width(p.slice_bytes / sizeof(Word)), p(p) {}

  // Calls put(place, word) for the words from `begin` to `end` that belong somewhere, with places counted
  // from the start of the result's entry `first_entry`. The threads of a block share the work.
  template <class Put>
  __device__ void for_each(int64_t first_entry, Index begin, Index end, Put put) const {
    if (p.picks.ids.is_int32() && p.picks.map.is_identity() && p.updates.map.is_identity()) {
      in_rounds<kInFlight>(first_entry, begin, end, put);
    } else {
      in_rounds<1>(first_entry, begin, end, put);
    }
  }

 private:
  template <int kRound, class Put>
  __device__ void in_rounds(int64_t first_entry, Index begin, Index end, Put put) const {
    const Word* words = reinterpret_cast<const Word*>(p.updates.data);
#pragma unroll 1
    for (Index first = begin + threadIdx.x; first < end; first += kRound * kThreads) {
      Word held[kRound];
      int64_t place[kRound];
#pragma unroll
      for (int k = 0; k < kRound; ++k) {
        const Index i = min(first + k * kThreads, end - 1), slice = width.quotient(i),
                    column = width.remainder(i);
        const Index entry = count.quotient(slice), m = count.remainder(slice);
        const int64_t id = p.picks(first_entry + entry, m);
        held[k] =
            __ldg(words + (p.updates.map(first_entry + entry) * p.picks.count + m) * width.value() + column);
        place[k] =
            id == Picks::kNothing ? -1 : int64_t((entry * p.picks.limit + id) * width.value() + column);
      }
#pragma unroll
      for (int k = 0; k < kRound; ++k) {
        if (first + k * kThreads < end && place[k] >= 0) put(place[k], held[k]);
      }
    }
  }
};

// A tile is either whole entries of the result or a part of one.
struct EntryTiles {
  int64_t entry_words;
  int entries;  // in a tile
  int words;    // of each of them
  Divisor<uint32_t> per_entry;
};

template <class Word>
__global__ void __launch_bounds__(kThreads)
    scatter_tiles(EntryTiles tiles, const __grid_constant__ Updates<Word, uint32_t> updates) {
  extern __shared__ Vector shared[];
  const Scatter& p = updates.p;
  const int64_t first_entry = int64_t{tiles.per_entry.quotient(blockIdx.x)} * tiles.entries;
  const int64_t begin = int64_t{tiles.per_entry.remainder(blockIdx.x)} * tiles.words;
  const int entries = min(int64_t{tiles.entries}, p.batch - first_entry);
  const int words = entries * min(int64_t{tiles.words}, tiles.entry_words - begin);
  const StagedWords<Word> tile(
      shared, reinterpret_cast<Word*>(p.out) + first_entry * tiles.entry_words + begin, words);

  tile.template clear<kThreads>();
  __syncthreads();
  updates.for_each(first_entry, 0, entries * p.picks.count * updates.width.value(),
                   [&](int64_t place, Word word) {
                     if (uint64_t(place - begin) < words) tile.data()[place - begin] = word;
                   });
  __syncthreads();
  tile.template store<kThreads>();
}

template <class Word>
__global__ void __launch_bounds__(kThreads)
    scatter_words(int64_t words, const __grid_constant__ Updates<Word, uint64_t> updates) {
  const int64_t begin = int64_t{blockIdx.x} * kInFlight * kThreads;
  Word* out = reinterpret_cast<Word*>(updates.p.out);
  updates.for_each(0, begin, min(begin + kInFlight * kThreads, words),
                   [&](int64_t place, Word word) { out[place] = word; });
}

template <class Word>
void scatter(const Scatter& p, Stream stream) {
  constexpr int kWordBytes = sizeof(Word);
  const int64_t width = p.slice_bytes / kWordBytes;
  const int64_t entry_words = p.picks.limit * width, update_words = p.picks.count * width;
  if (take_path("scatter.tiles", update_words <= kMaxUpdatesPerWord * kMaxTileBytes / kWordBytes)) {
    const int most = clamp(update_words, kTileBytes / kWordBytes, kMaxTileBytes / kWordBytes);
    const int share = share_of_block(p.batch * entry_words, kThreads, most);
    const int64_t words = ceil_div(entry_words, ceil_div(entry_words, share));
    const int64_t per_entry = ceil_div(entry_words, words);
    const int entries = std::max<int64_t>(share / std::max(entry_words, update_words), 1);
    const EntryTiles tiles{entry_words, entries, static_cast<int>(words), Divisor<uint32_t>(per_entry)};
    const Grid grid{ceil_div(p.batch, entries) * per_entry, kThreads,
                    StagedWords<Word>::shared_bytes(entries * words)};
    return launch(scatter_tiles<Word>, grid, stream, tiles, Updates<Word, uint32_t>(p));
  }
  take_path("scatter.zero_first");
  check(cudaMemsetAsync(p.out, 0, p.batch * entry_words * kWordBytes, stream));
  if (const int64_t words = p.batch * update_words; words > 0) {
    launch(scatter_words<Word>, {ceil_div(words, kInFlight * kThreads), kThreads}, stream, words,
           Updates<Word, uint64_t>(p));
  }
}

}  // namespace

void run(const Scatter& p, Stream stream) {
  const uintptr_t source_bits = address_of(p.updates.data), out_bits = address_of(p.out);
  if (take_path("scatter.engine", p.picks.count == 1 && p.slice_bytes >= kMinEngineBytes)) {
    const Copy copy{p.batch * p.picks.limit, p.slice_bytes, source_bits, out_bits};
    return copy_slices(copy, SingleUpdateSource{Divisor<uint64_t>(p.picks.limit), p}, stream);
  }
  with_word(common_word_bytes(p.slice_bytes | source_bits | out_bits),
            [&]<class Word>(Word) { scatter<Word>(p, stream); });
}

}  // namespace gatherops
