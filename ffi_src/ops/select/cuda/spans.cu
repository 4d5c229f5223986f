// Long rows: each pass of the radix select is a launch, with a block for each span of a row. The blocks add
// up their histograms in scratch memory, and the last one of a row to finish narrows its ranges.
//
// From the second pass on, a block keeps its span's candidates in a list if they fit, and later passes read
// that list. So a row is mostly read twice. Whatever the data, keys of 32 bits and up to four ranges take
// three passes. No sample is drawn, so no order of the input is unlucky.
#include <bit>

#include "ops/select/cuda/passes.cuh"

namespace gatherops::selecting {
namespace {

struct Spans {
  uint32_t count;     // in a row
  uint32_t length;    // of all but the last
  uint32_t capacity;  // of each one's list
};

template <class T>
__device__ __forceinline__ void copy_words(T& to, const T& from) {
  static_assert(sizeof(T) <= kSpanThreads * sizeof(uint32_t));
  if (threadIdx.x < sizeof(T) / sizeof(uint32_t)) {
    reinterpret_cast<uint32_t*>(&to)[threadIdx.x] = reinterpret_cast<const uint32_t*>(&from)[threadIdx.x];
  }
}

// Adds a block's histogram to the row's. The last block to do so gets the sum, and leaves zeros.
__device__ __forceinline__ bool add_to_totals(uint32_t* histogram, Totals& totals, uint32_t spans) {
#pragma unroll
  for (int i = 0; i < kBinsPerThread; ++i) {
    const int bin = i * kSpanThreads + threadIdx.x;
    if (histogram[bin]) atomicAdd(&totals.bins[bin], histogram[bin]);
  }
  __syncthreads();
  bool is_last = false;
  if (threadIdx.x == 0) {
    __threadfence();
    is_last = atomicInc(&totals.finished_spans, spans - 1) == spans - 1;
    if (is_last) __threadfence();
  }
  if (!any_in_block(is_last)) return false;
  uint4 sums[kBinsPerThread / 4];
  uint4* vectors = reinterpret_cast<uint4*>(totals.bins) + threadIdx.x;
#pragma unroll
  for (int i = 0; i < kBinsPerThread / 4; ++i) sums[i] = __ldcg(vectors + i * kSpanThreads);
#pragma unroll
  for (int i = 0; i < kBinsPerThread / 4; ++i) {
    reinterpret_cast<uint4*>(histogram)[i * kSpanThreads + threadIdx.x] = sums[i];
    vectors[i * kSpanThreads] = {};
  }
  __syncthreads();
  return true;
}

template <class Key>
__global__ void __launch_bounds__(kSpanThreads,
                                  resident_blocks(kSpanThreads,
                                                  sizeof(Key) == 8 ? 2 : kSpanBlocksPerMultiprocessor))
    select_pass(const __grid_constant__ Select p, KeyCodec<Key> codec, Divisor<uint64_t> inner,
                LongRowScratch scratch, Spans spans, int pass) {
  using W = KeyWord<Key>;
  __shared__ alignas(16) uint32_t histogram[histogram_bytes(kSpanThreads) / sizeof(uint32_t)];
  extern __shared__ __align__(16) std::byte stage[];
  __shared__ Ranges<W> ranges;
  __shared__ uint32_t num_kept;

  // Every other pass runs backwards, to start with what the last one left in L2.
  const uint32_t block = pass % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x, row_index = block / spans.count;
  const SelectRow<Key> row = row_of<Key>(p, inner, row_index);
  const auto span_of_row = [&](uint32_t span) {
    const uint32_t first = span * spans.length;
    return Source<Key>{&row[first], p.inner, min(spans.length, uint32_t(p.n) - first), false};
  };
  Ranges<W>& stored = reinterpret_cast<Ranges<W>&>(scratch.ranges[row_index]);
  Span& span = scratch.spans[block];
  const uint32_t kept_before = pass > 1 ? span.kept : UINT32_MAX;
  pass == 0 ? start_ranges(ranges, p, row) : copy_words(ranges, stored);
  clear_histogram(histogram);
  if (threadIdx.x == 0) num_kept = 0;
  __syncthreads();
  if (ranges.known_bits == 8 * sizeof(Key)) return;

  const Digit<Key> digit(ranges);
  Key* list = reinterpret_cast<Key*>(scratch.lists) + int64_t{block} * spans.capacity;
  const bool has_list = kept_before <= spans.capacity;
  const bool keeps =
      pass > 0 && !has_list && digit.shift > 0 && spans.capacity > 0 && ranges.candidates <= p.n / 4;
  count_candidates</*kStaged=*/true>(
      has_list ? Source<Key>{list, 1, kept_before, true} : span_of_row(block % spans.count), codec, ranges,
      histogram, {list, keeps * spans.capacity, &num_kept, reinterpret_cast<Key*>(stage)});
  if (threadIdx.x == 0 && !has_list) span.kept = keeps ? num_kept : UINT32_MAX;
  const Key zero = codec.encode(0), nan = codec.encode(~Key{0});
  if (digit.shift == 0 && codec.is_float() && threadIdx.x < ranges.count) {
    const uint32_t* bins = histogram + (threadIdx.x << digit.bits);
    if ((zero & digit.known) == ranges.lows[threadIdx.x]) span.shared_keys[0] = bins[digit.of(zero)];
    if ((nan & digit.known) == ranges.lows[threadIdx.x]) span.shared_keys[1] = bins[digit.of(nan)];
  }
  if (!add_to_totals(histogram, scratch.totals[row_index], spans.count)) return;

  narrow<Key>(ranges, p.count, histogram);
  copy_words(stored, ranges);
  if (digit.shift > 0) return;
  const Span* own_spans = scratch.spans + int64_t{row_index} * spans.count;
  write_results(row, codec, ranges, p.count, [&](Key key, uint32_t lanes, uint32_t skipped) {
    // The spans' counts say which span holds each element.
    __shared__ uint32_t holders[Select::kMaxRanks], offsets[Select::kMaxRanks];
    find_units(
        spans.count, lanes, skipped,
        [&](uint32_t i) { return __ldcg(&own_spans[i].shared_keys[key != zero]); },
        [&](int lane, uint32_t i, uint32_t offset) { holders[lane] = i, offsets[lane] = offset; });
    const uint32_t own_holder = holders[lane_index()], own_offset = offsets[lane_index()];
    while (lanes) {
      const uint32_t holder = __shfl_sync(kAllLanes, own_holder, __ffs(lanes) - 1);
      const uint32_t together = lanes & __ballot_sync(kAllLanes, own_holder == holder);
      copy_by_key(row, span_of_row(holder), codec, key, together, own_offset);
      lanes &= ~together;
    }
  });
}

}  // namespace

void select_by_spans(const Select& p, Stream stream) {
  Workspace workspace = p.scratch;
  const LongRowScratch scratch(workspace, p.rows(), p.n, p.type.bytes);
  // The spans fill the GPU a whole number of times.
  const int64_t resident = multiprocessors() * kSpanBlocksPerMultiprocessor;
  const int64_t waves = ceil_div(p.rows() * p.n, resident * kMaxSpanTiles * kSpanTile);
  const int64_t wanted = std::max<int64_t>(waves * resident / p.rows(), 1);
  const int64_t length = round_up(std::max<int64_t>(ceil_div(p.n, wanted), kSpanTile), kChunk);
  const int64_t count = ceil_div(p.n, length);
  const Spans spans{uint32_t(count), uint32_t(length), uint32_t(scratch.list_keys / count)};

  // As many passes as it takes if every rank has a range of its own. A row that is done skips the others.
  const int first_bits = std::countr_zero(unsigned{kSpanBins});
  const int later_bits = first_bits - std::bit_width<uint32_t>(p.count - 1);
  const int passes = 1 + ceil_div(std::max(8 * p.type.bytes - first_bits, 0), later_bits);
  check(cudaMemsetAsync(scratch.totals, 0, p.rows() * sizeof(Totals), stream));
  with_word(p.type.bytes, [&]<class Key>(Key) {
    for (int pass = 0; pass < passes; ++pass) {
      launch(select_pass<Key>, {p.rows() * count, kSpanThreads, pass > 0 ? kSpanTile * p.type.bytes : 0},
             stream, p, KeyCodec<Key>(p.type, false), Divisor<uint64_t>(p.inner), scratch, spans, pass);
    }
  });
}

}  // namespace gatherops::selecting
