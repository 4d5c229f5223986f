// Selection by many blocks for each row, for any n and k. One pass for each digit of the k-th best key
// finds it; one more counts what each block will select, and the last writes that in input order.
#include "common/block_sum.cuh"
#include "top_k/cut.cuh"

namespace gatherops::selection {
namespace {

constexpr int kThreads = kGridTile / kPiece;
constexpr int kBlocksPerMultiprocessor = 4;

// The digits of the k-th best key that are known so far.
struct Prefix {
  uint64_t bits;   // in their places
  uint32_t below;  // keys whose digits there are smaller
  bool is_final;   // exactly k keys are at most `bits`, so no more digits are needed; `below` is then zero
};

// One row's search, which starts as zeros. Pass i counts digit i of the keys that match `known[i]`.
template <class Key>
struct alignas(16) Search {
  static constexpr int kDigitBits = grid_digit_bits(sizeof(Key)), kBins = 1 << kDigitBits;
  static constexpr int kPasses = grid_passes(sizeof(Key));

  uint32_t histograms[kPasses][kBins];
  Prefix known[kPasses + 1];

  __device__ static int shift(int pass) { return max(int(8 * sizeof(Key)) - (pass + 1) * kDigitBits, 0); }

  // Works out `known[pass]` from the pass before. Every block does, since none can wait for another.
  __device__ Prefix advance(int pass, uint32_t k, bool record) {
    constexpr int kBinsPerThread = kBins / kThreads;
    __shared__ Prefix next;
    if (pass == 0) return {};
    const Prefix last = known[pass - 1];
    const int first_bin = threadIdx.x * kBinsPerThread;
    uint32_t counts[kBinsPerThread], sum = 0;
#pragma unroll
    for (int i = 0; i < kBinsPerThread; ++i) sum += counts[i] = histograms[pass - 1][first_bin + i];
    uint32_t below = last.below + block_sum(sum).before;
    if (last.is_final && threadIdx.x == 0) next = last;  // nothing was counted, so no bin answers
#pragma unroll
    for (int i = 0; i < kBinsPerThread; below += counts[i++]) {
      if (below >= k || below + counts[i] < k) continue;
      const uint64_t unit = uint64_t{1} << shift(pass - 1), bits = last.bits | (first_bin + i) * unit;
      next = below + counts[i] == k ? Prefix{bits | (unit - 1), 0, true} : Prefix{bits, below, false};
    }
    __syncthreads();
    if (record && threadIdx.x == 0) known[pass] = next;
    return next;
  }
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
  // Unless kInOrder, the position only tells which keys are padding.
  template <bool kInOrder, class Visit>
  __device__ void for_each_piece(Visit visit) const {
    const Row<Key> row(level, row_index());
    const uint32_t begin = span() * tiles_per_span, end = min(begin + tiles_per_span, tiles);
    for (uint32_t tile = begin; tile < end; ++tile) {
      const uint32_t piece = tile * kThreads + threadIdx.x;
      const uint32_t first =
          chunks ? row.position_in_chunks(chunks + row_index() * k, k, level.chunk_shift, piece)
                 : row.position_of_slot(piece * kPiece);
      Word<Key> keys[kPiece];
      order.encode(
          kInOrder ? row.load(first, order.worst_bits) : row.load_in_any_order(first, order.worst_bits),
          keys);
      visit(keys, first);
    }
  }
};

// Padding, and where the last digit is short some keys that do not match, are counted too. All of those come
// after the k-th best, so they change nothing.
template <class Key>
__global__ void __launch_bounds__(kThreads)
    count_digits(Candidates<Key> candidates, Search<Key>* searches, int pass) {
  static_assert(sizeof(Search<Key>) == grid_search_bytes(sizeof(Key)));
  using W = Word<Key>;
  constexpr int kBins = Search<Key>::kBins;
  __shared__ uint32_t histogram[kBins + 1];  // the last bin takes keys that do not match, without a branch
  for (int bin = threadIdx.x; bin <= kBins; bin += kThreads) histogram[bin] = 0;
  Search<Key>& search = searches[candidates.row_index()];
  const Prefix known = search.advance(pass, candidates.k, candidates.span() == 0);
  if (known.is_final) return;
  const W prefix = known.bits;
  const int shift = search.shift(pass);
  __syncthreads();
  candidates.template for_each_piece<false>([&](const W(&keys)[kPiece], uint32_t) {
#pragma unroll
    for (int i = 0; i < kPiece; ++i) atomicAdd(&histogram[min((keys[i] ^ prefix) >> shift, W{kBins})], 1);
  });
  __syncthreads();
  for (int bin = threadIdx.x; bin < kBins; bin += kThreads) {
    if (histogram[bin] != 0) atomicAdd(&search.histograms[pass][bin], histogram[bin]);
  }
}

__device__ Tally block_total(Tally tally) {
  const uint32_t below = block_sum(tally.below).total;
  __syncthreads();
  return {below, block_sum(tally.equal).total};
}

template <class Key>
__global__ void __launch_bounds__(kThreads)
    tally_spans(Candidates<Key> candidates, Search<Key>* searches, Tally* tallies) {
  Search<Key>& search = searches[candidates.row_index()];
  const Word<Key> threshold = search.advance(search.kPasses, candidates.k, candidates.span() == 0).bits;
  Tally tally;
  candidates.template for_each_piece<false>([&](const Word<Key>(&keys)[kPiece], uint32_t first) {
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
  const Prefix kth = searches[row_index].known[Search<Key>::kPasses];
  const Cut<Word<Key>> cut{Word<Key>(kth.bits), candidates.k - kth.below};
  Tally earlier;
  for (uint32_t span = threadIdx.x; span < candidates.span(); span += kThreads) {
    const Tally tally = tallies[row_index * candidates.spans + span];
    earlier = {earlier.below + tally.below, earlier.equal + tally.equal};
  }
  earlier = block_total(earlier);
  __syncthreads();

  candidates.template for_each_piece<true>([&](const Word<Key>(&keys)[kPiece], uint32_t first) {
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
  const int64_t wanted_spans =
      clamp(ceil_div(kBlocksPerMultiprocessor * multiprocessors(), p.rows), 1, kMaxSpans);
  const uint32_t tiles_per_span = ceil_div(tiles, wanted_spans), spans = ceil_div(tiles, tiles_per_span);
  const Grid grid{p.rows * spans, kThreads};
  with_word(p.type.bytes, [&]<class Key>(Key) {
    const Candidates<Key> candidates{level, chunks,         Order<Key>(p), uint32_t(p.k),
                                     tiles, tiles_per_span, spans};
    Search<Key>* searches = scratch.take<Search<Key>>(p.rows);
    Tally* tallies = scratch.take<Tally>(grid.blocks);
    check(cudaMemsetAsync(searches, 0, p.rows * sizeof(Search<Key>), stream));
    for (int pass = 0; pass < Search<Key>::kPasses; ++pass) {
      launch(count_digits<Key>, grid, stream, candidates, searches, pass);
    }
    launch(tally_spans<Key>, grid, stream, candidates, searches, tallies);
    launch(write_selected<Key>, grid, stream, candidates, searches, tallies, out);
  });
}

}  // namespace gatherops::selection
