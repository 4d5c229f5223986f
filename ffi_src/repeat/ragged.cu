// RaggedRepeat. A block expands the segments that reach its tile: into the values themselves if a slice is
// one word, and else into addresses for the copy engine.
#include "copy/engine.cuh"
#include "repeat/expand.cuh"
#include "repeat/problem.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;
constexpr int kTileBytes = 16 << 10;
constexpr int kMaxTileWords = 8192;

// Instead of another launch, every block scans all the counts if they are very few, or if the blocks are.
constexpr int kVeryFewCounts = 512;
constexpr int kFewCounts = 4096;
constexpr int64_t kFewBlocksBytes = 16 << 20;

struct RaggedSource {
  int64_t slice_bytes;
  std::byte* result;
  Batched x;
  RaggedLayout layout;

  __device__ std::byte* out(int) const { return result; }

  __device__ const std::byte* slice(int64_t entry, int64_t i) const {
    const int64_t segments = layout.counts.segments;
    return i < segments ? x.data + (x.map(entry) * segments + i) * slice_bytes : nullptr;
  }

  __device__ void locate_all(const Tile& tile, const OriginTable& table, void* shared) const {
    const Expansion<kCopyThreads> expansion(layout, tile.first_slice, tile.slices,
                                            static_cast<uint32_t*>(shared));
    expansion.for_each(
        [&](int64_t entry, int64_t i) { return address_of(slice(entry, i)); },
        [&](int at, uintptr_t address) { table.set(at, reinterpret_cast<const std::byte*>(address)); });
  }
};

struct WordTiles {
  int64_t words;
  int tile_words;
  int stage_vectors;
  Fill fill;
};

template <class Word>
__global__ void __launch_bounds__(kThreads)
    repeat_words(WordTiles tiles, const __grid_constant__ RaggedSource source) {
  extern __shared__ Vector shared[];
  const int64_t first = int64_t{blockIdx.x} * tiles.tile_words;
  const int n = min(tiles.words - first, int64_t{tiles.tile_words});
  const StagedWords<Word> tile(shared, reinterpret_cast<Word*>(source.result) + first, n);
  const Expansion<kThreads> expansion(source.layout, first, n,
                                      reinterpret_cast<uint32_t*>(shared + tiles.stage_vectors));
  expansion.for_each(
      [&](int64_t entry, int64_t i) {
        const Word* word = reinterpret_cast<const Word*>(source.slice(entry, i));
        return word ? __ldg(word) : fill_word<Word>(tiles.fill, 0);
      },
      [&](int at, Word word) { tile.data()[at] = word; });
  __syncthreads();
  tile.template store<kThreads>();
}

RaggedLayout lay_out(const Counts& counts, int64_t result_bytes, Stream stream) {
  RaggedLayout layout{Divisor<uint64_t>(counts.total), Divisor<uint64_t>(counts.segments + 1), {}, 0, counts};
  const int64_t n = counts.rows * counts.segments;
  const bool few = n <= (result_bytes <= kFewBlocksBytes ? kFewCounts : kVeryFewCounts);
  // A block scans several rows as one, and takes differences. Their sums must then not be cut off.
  const int64_t most_totals = counts.rows == 1 ? 1 : std::max<int64_t>(n, 1);
  if (take_path("ragged.scan_in_block", few && counts.total <= INT32_MAX / most_totals)) {
    layout.scan_limit = most_totals * counts.total;
  } else {
    take_path("ragged.scan_first");
    layout.offsets = scan_counts(counts, stream);
  }
  return layout;
}

}  // namespace

void run(const RaggedRepeat& p, Stream stream) {
  const int64_t slices = p.batch * p.counts.total;
  const RaggedSource source{p.slice_bytes, p.out, p.x, lay_out(p.counts, slices * p.slice_bytes, stream)};
  const int64_t scan_bytes =
      source.layout.offsets.data ? 0 : (p.counts.rows * p.counts.segments + 1) * sizeof(uint32_t);
  const uintptr_t source_bits = address_of(p.x.data), out_bits = address_of(p.out);

  const int word_bytes = common_word_bytes(p.slice_bytes | source_bits | out_bits);
  if (take_path("ragged.words", p.slice_bytes == word_bytes && word_bytes < kVectorBytes)) {
    return with_word(word_bytes, [&]<class Word>(Word) {
      const int tile_words =
          share_of_block(slices, kThreads, std::min(kTileBytes / word_bytes, kMaxTileWords));
      const int64_t stage_bytes = StagedWords<Word>::shared_bytes(tile_words);
      const WordTiles tiles{slices, tile_words, static_cast<int>(stage_bytes / kVectorBytes), p.fill};
      launch(repeat_words<Word>, {ceil_div(slices, tile_words), kThreads, stage_bytes + scan_bytes}, stream,
             tiles, source);
    });
  }
  take_path("ragged.engine");
  copy_slices(
      {slices, p.slice_bytes, source_bits, out_bits, p.fill, /*rereads=*/true, /*parts=*/1, scan_bytes},
      source, stream);
}

}  // namespace gatherops
