// The ragged repeat as run-length decoding by load-balanced search (search.cuh). A block finds the segments
// that reach its tile of the result. If a slice is one small word it writes their values (runs.cuh), and
// otherwise it hands their addresses to the copy engine. Each tile reads its slices once and is written once.
#include "engines/copy/cuda/table.cuh"
#include "ops/repeat/cuda/runs.cuh"
#include "ops/repeat/cuda/search.cuh"
#include "ops/repeat/plan.h"
#include "ops/repeat/problem.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;
constexpr int kTileBytes = 7 * kThreads * kVectorBytes;
constexpr int kSegmentsInFlight = 2;
constexpr int kSegmentsPerTile = 4096;  // on average, at most

// Either offsets in global memory, or what a block needs to scan all the counts itself.
struct Scan {
  Offsets offsets;
  uint32_t limit;
  int64_t shared_bytes;
};

Scan prepare_scan(const RaggedRepeat& p, Stream stream) {
  const Counts& counts = p.counts;
  const int64_t n = counts.rows * counts.segments;
  const bool few = repeating::scanning_in_blocks_pays(n, p.batch * counts.total * p.slice_bytes);
  // A block scans several rows as one, and takes differences. Their sums must then not be cut off.
  const int64_t most_totals = counts.rows == 1 ? 1 : std::max<int64_t>(n, 1);
  if (take_path("ragged.scan_in_block", few && counts.total <= INT32_MAX / most_totals)) {
    return {{}, static_cast<uint32_t>(most_totals * counts.total), (n + 1) * int64_t{sizeof(uint32_t)}};
  }
  note_path("ragged.scan_first");
  return {offsets_of(counts, stream)};
}

template <class Index>
struct RaggedSource {
  const std::byte* x;
  Index slice_bytes;
  int64_t shared_bytes;
  EntryMap<Index> x_entry;
  RaggedLayout<Index> layout;

  RaggedSource(const RaggedRepeat& p, const Scan& scan)
      : x(p.x.data),
        slice_bytes(p.slice_bytes),
        shared_bytes(scan.shared_bytes),
        x_entry(p.x.map, p.batch),
        layout{Divisor<Index>(p.counts.total),
               Divisor<Index>(p.counts.segments + 1),
               scan.offsets,
               scan.limit,
               {p.counts.map, p.batch},
               p.counts} {}

  // Null for the padding.
  __device__ const std::byte* slice(Index entry, Index i) const {
    const Index segments = layout.per_entry.value() - 1;
    const std::byte* source = slice_at(x, x_entry(entry) * segments + i, slice_bytes);
    return i < segments ? source : nullptr;
  }

  __device__ void locate_all(const Tile& tile, const OriginTable& table, void* shared) const {
    const TileSearch<kCopyThreads, Index> search(layout, tile.first_slice, tile.slices,
                                                 static_cast<uint32_t*>(shared));
    const auto set = [&](int i, uintptr_t address) {
      table.set(i, {reinterpret_cast<const std::byte*>(address), address == 0});
    };
    search.template for_each_run<1>(
        [&](Index entry, Index i) { return address_of(slice(entry, i)); },
        [&](uint32_t begin, uint32_t end, uintptr_t address) { write_runs(begin, end, address, set); });
  }
};

struct WordTiles {
  uint32_t words, tile_words;
  uint32_t stage_vectors;
  Fill fill;
};

template <class Word>
__global__ void __launch_bounds__(kThreads)
    repeat_words(WordTiles tiles, Word* out, const __grid_constant__ RaggedSource<CompactIndex> source) {
  extern __shared__ Vector shared[];
  const uint32_t first = blockIdx.x * tiles.tile_words, n = min(tiles.words - first, tiles.tile_words);
  const StagedWords<Word> tile(shared, out + first, n);
  const FlippedRuns<Word> runs(tile);
  tile.clear();
  const TileSearch<kThreads, CompactIndex> search(source.layout, first, n,
                                                  reinterpret_cast<uint32_t*>(shared + tiles.stage_vectors));
  __syncthreads();
  search.for_each_run<kSegmentsInFlight>(
      [&](uint32_t entry, uint32_t i) {
        const Word* word = reinterpret_cast<const Word*>(source.slice(entry, i));
        return word ? __ldg(word) : fill_word<Word>(tiles.fill, 0);
      },
      [&](uint32_t begin, uint32_t end, Word word) { runs.add(begin, end, word); });
  __syncthreads();
  runs.template finish<kThreads>();
  __syncthreads();
  tile.store();
}

template <class Word>
void launch_words(const RaggedRepeat& p, const Scan& scan, Stream stream) {
  const int64_t words = p.batch * p.counts.total;
  const int64_t balanced = kSegmentsPerTile * p.counts.total / (p.counts.segments + 1);
  const int tile_words = tile_size_for(words, kThreads, clamp(balanced, 1, kTileBytes / sizeof(Word)));
  const int64_t stage_bytes = StagedWords<Word>::shared_bytes(tile_words);
  const WordTiles tiles{uint32_t(words), uint32_t(tile_words), uint32_t(stage_bytes / kVectorBytes), p.fill};
  launch(repeat_words<Word>, {ceil_div(words, tile_words), kThreads, stage_bytes + scan.shared_bytes}, stream,
         tiles, reinterpret_cast<Word*>(p.out), RaggedSource<CompactIndex>(p, scan));
}

}  // namespace

void run(const RaggedRepeat& p, Stream stream) {
  const Scan scan = prepare_scan(p, stream);
  const Copy copy{p.batch * p.counts.total, p.slice_bytes, address_of(p.x.data), p.fill,
                  /*rereads=*/true};
  const bool compact = is_compact(p.counts.map, p.batch) && is_compact(p.x.map, p.batch) &&
                       are_compact({copy.slices, p.batch * p.counts.offset_stride(), p.slice_bytes});
  const int word_bytes = common_word_bytes(p.slice_bytes | copy.source_bits | address_of(p.out));
  if (take_path("ragged.words", compact && p.slice_bytes == word_bytes && word_bytes < kVectorBytes)) {
    return with_word(word_bytes, [&]<class Word>(Word) { launch_words<Word>(p, scan, stream); });
  }
  note_path("ragged.general");
  copy_through_table(copy, RaggedSource<GeneralIndex>(p, scan), into(p.out), stream);
}

}  // namespace gatherops
