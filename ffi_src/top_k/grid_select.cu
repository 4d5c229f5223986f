// Selection by many blocks for each row, for any n and k. One pass for each digit of the k-th best key
// finds it; one more counts what each block will select, and the last writes that in input order.
#include "common/block_sum.cuh"
#include "top_k/pieces.cuh"

namespace gatherops::selection {
namespace {

constexpr int kThreads = kGridTile / kPiece;
constexpr int kBlocksPerMultiprocessor = 4;

// Starts as zeros.
template <class Key>
struct alignas(16) Search {
  static constexpr int kDigitBits = grid_digit_bits(sizeof(Key));
  static constexpr int kBins = 1 << kDigitBits;

  uint32_t histogram[kBins];
  uint64_t prefix;    // the digits found so far, in place
  uint32_t below;     // keys whose digits so far are smaller
  uint32_t arrivals;  // blocks that have added to the histogram in this pass
};

// Each block of a row takes one span of adjacent tiles.
template <class Key>
struct Candidates {
  Level level;
  const int32_t* chunks;
  Order<Key> order;
  uint32_t k;
  uint32_t tiles, tiles_per_span, spans;

  __device__ int64_t row_index() const { return blockIdx.x / spans; }
  __device__ uint32_t span() const { return blockIdx.x % spans; }

  // Calls visit(keys, position of keys[0]) in all threads, once for each tile of this block's span.
  template <class Visit>
  __device__ void for_each_piece(Visit visit) const {
    const Row<Key> row(level, row_index());
    const uint32_t begin = span() * tiles_per_span, end = min(begin + tiles_per_span, tiles);
    for (uint32_t tile = begin; tile < end; ++tile) {
      const uint32_t piece = tile * kThreads + threadIdx.x;
      const uint32_t first =
          chunks ? row.position_in_chunks(chunks + row_index() * k, k, level.chunk_shift, piece)
                 : row.position_of_slot(piece * kPiece);
      Word<Key> keys[kPiece];
      encode(row.load(first, order.worst_bits), order.codec, keys);
      visit(keys, first);
    }
  }
};

// Finds bits [shift, shift + width) of the k-th best key. The row's last block to arrive reads the sum of
// all histograms, and leaves it zeroed. Padding is counted, but no key is worse, so it changes nothing.
template <class Key>
__global__ void __launch_bounds__(kThreads)
    find_digit(Candidates<Key> candidates, Search<Key>* searches, int shift, int width) {
  using W = Word<Key>;
  constexpr int kBins = Search<Key>::kBins, kBinsPerThread = kBins / kThreads;
  __shared__ uint32_t histogram[kBins];
  Search<Key>& search = searches[candidates.row_index()];
  const W prefix = search.prefix;
  const uint32_t below = search.below;
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) histogram[bin] = 0;
  __syncthreads();
  candidates.for_each_piece([&](const W(&keys)[kPiece], uint32_t) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) {
      const W digit = (keys[i] ^ prefix) >> shift;
      if (digit < 1u << width) atomicAdd(&histogram[digit], 1);
    }
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
    if (histogram[bin] != 0) atomicAdd(&search.histogram[bin], histogram[bin]);
  }
  __threadfence();
  __syncthreads();
  const uint32_t last = candidates.spans - 1;
  if (!__syncthreads_or(threadIdx.x == 0 && atomicInc(&search.arrivals, last) == last)) return;
  __threadfence();

  uint32_t* bins = search.histogram + threadIdx.x * kBinsPerThread;
  uint32_t counts[kBinsPerThread], sum = 0;
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) sum += counts[i] = __ldcg(bins + i);
  uint32_t before = below + block_sum(sum).before;
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    bins[i] = 0;
    if (before < candidates.k && before + counts[i] >= candidates.k) {
      search.prefix = prefix | W(threadIdx.x * kBinsPerThread + i) << shift;
      search.below = before;
    }
    before += counts[i];
  }
}

__device__ Tally block_total(Tally tally) {
  const uint32_t below = block_sum(tally.below).total;
  __syncthreads();
  return {below, block_sum(tally.equal).total};
}

template <class Key>
__global__ void __launch_bounds__(kThreads)
    tally_spans(Candidates<Key> candidates, const Search<Key>* searches, Tally* tallies) {
  const Word<Key> threshold = searches[candidates.row_index()].prefix;
  Tally tally;
  candidates.for_each_piece([&](const Word<Key>(&keys)[kPiece], uint32_t first) {
    tally = tally.plus_packed(Marks(keys, threshold, first).tally().packed());
  });
  tally = block_total(tally);
  if (threadIdx.x == 0) tallies[blockIdx.x] = tally;
}

template <class Key>
__global__ void __launch_bounds__(kThreads)
    write_selected(Candidates<Key> candidates, const Search<Key>* searches, const Tally* tallies,
                   Selected out) {
  __shared__ uint32_t picks[kGridTile];
  const int64_t row_index = candidates.row_index(), offset = row_index * candidates.k;
  const Row<Key> row(candidates.level, row_index);
  const Cut<Word<Key>> cut{Word<Key>(searches[row_index].prefix), candidates.k - searches[row_index].below};
  Tally earlier;
  for (uint32_t span = threadIdx.x; span < candidates.span(); span += kThreads) {
    const Tally tally = tallies[row_index * candidates.spans + span];
    earlier = {earlier.below + tally.below, earlier.equal + tally.equal};
  }
  earlier = block_total(earlier);
  __syncthreads();

  candidates.for_each_piece([&](const Word<Key>(&keys)[kPiece], uint32_t first) {
    const Marks marks(keys, cut.threshold, first);
    const BlockSum sum = block_sum(marks.tally().packed());
    const uint32_t begin = earlier.selected(cut.ties);
    marks.for_each_selected(earlier.plus_packed(sum.before), cut.ties,
                            [&](uint32_t place, int i) { picks[place - begin] = first + i; });
    __syncthreads();
    earlier = earlier.plus_packed(sum.total);
    for (uint32_t place = begin + threadIdx.x; place < earlier.selected(cut.ties); place += kThreads) {
      const uint32_t position = picks[place - begin];
      out.indices[offset + place] = position;
      if (out.values) static_cast<Key*>(out.values)[offset + place] = __ldg(row.data + position);
    }
  });
}

}  // namespace

void select_in_grid(const TopK& p, const Level& level, const int32_t* chunks, const Selected& out,
                    Workspace scratch, Stream stream) {
  const uint32_t tiles = ceil_div(chunks ? p.k << level.chunk_shift : level.slots(p.type.bytes), kGridTile);
  const int64_t wanted_spans = clamp(kBlocksPerMultiprocessor * multiprocessors() / p.rows, 1, kMaxSpans);
  const uint32_t tiles_per_span = ceil_div(tiles, wanted_spans), spans = ceil_div(tiles, tiles_per_span);
  const Grid grid{p.rows * spans, kThreads};
  with_word(p.type.bytes, [&]<class Key>(Key) {
    const Candidates<Key> candidates{level, chunks,         Order<Key>(p), uint32_t(p.k),
                                     tiles, tiles_per_span, spans};
    Search<Key>* searches = scratch.take<Search<Key>>(p.rows);
    Tally* tallies = scratch.take<Tally>(grid.blocks);
    check(cudaMemsetAsync(searches, 0, p.rows * sizeof(Search<Key>), stream));
    for (int bits_left = 8 * sizeof(Key); bits_left > 0;) {
      const int width = std::min(bits_left, Search<Key>::kDigitBits);
      bits_left -= width;
      launch(find_digit<Key>, grid, stream, candidates, searches, bits_left, width);
    }
    launch(tally_spans<Key>, grid, stream, candidates, searches, tallies);
    launch(write_selected<Key>, grid, stream, candidates, searches, tallies, out);
  });
}

}  // namespace gatherops::selection
