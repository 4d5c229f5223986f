// The online softmax and a selection of the best k, in one of two ways that give the same bits.
//
// For a small k, the pass that sums the weights also leaves the maximum of each line. The best k logits lie
// in the k lines with the best maxima, so a block for each row finds them with two small radix selects. That
// reads the logits once, and k lines again. Otherwise top_k runs first, which reads the logits twice in all.
#include "base/paths.h"
#include "engines/logits/cuda/softmax.cuh"
#include "engines/select/cuda/block_select.cuh"
#include "ops/top_log_probs/cuda/short_rows.h"
#include "ops/top_log_probs/plan.h"

namespace gatherops {
namespace {

using namespace selection;
using namespace top_logits;

constexpr int kMaxSelectingThreads = kMaxLines / kThreadItems;
constexpr int kTile = 256;  // results that a warp writes

// Fills `sums`, [rows, chunks], and unless it is null `maxima`, [rows, lines].
template <FloatType kType>
__global__ void __launch_bounds__(kSoftmaxThreads)
    sum_each_chunk(const __grid_constant__ TopLogProbs p, Divisor<uint64_t> chunks, WeightSums* sums,
                   LogitBits<kType>* maxima) {
  constexpr int kLanes = SoftmaxChunk<kType>::kVectors;  // which hold one vector each of as many lines
  static_assert(kLanes * sizeof(LogitVector<kType>) == kLineBytes);
  const int64_t index = warp_in_grid<kSoftmaxThreads>(), row = chunks.quotient(index);
  if (row >= p.rows) return;
  const float temperature = load_option(p.temperature, p.entry(row));
  const SoftmaxChunk<kType> chunk(LogitRow<kType>(p.logits, row), index - row * chunks.value());
  const unsigned lane = threadIdx.x % kWarp;
  const LogitBits<kType> best = LogitVector<kType>::max_of_own_run(chunk.vectors);
  if (maxima) maxima[index * kWarp + lane % kLanes * (kWarp / kLanes) + lane / kLanes] = best;
  const WeightSums of_chunk = chunk.sums(Temperature(temperature), widen_logit<kType>(best));
  if (lane == 0) sums[index] = {of_chunk.max, of_chunk.weights};
}

template <FloatType kType>
__global__ void __launch_bounds__(kMaxSelectingThreads)
    select_from_lines(const __grid_constant__ TopLogProbs p, KeyOrder<LogitBits<kType>> order,
                      uint32_t chunks, const WeightSums* __restrict__ sums, const LogitBits<kType>* maxima) {
  using Bits = LogitBits<kType>;
  constexpr uint32_t kLine = kLineBytes / sizeof(Bits), kLineThreads = kLine / kThreadItems;
  __shared__ int32_t picks[kMaxFusedK];
  __shared__ BlockHistogram histogram;
  __shared__ WeightSums row_sums;
  const int64_t row = blockIdx.x;
  const uint32_t k = p.k;
  const float temperature = load_option(p.temperature, p.entry(row));
  histogram.clear();
  if (threadIdx.x >= blockDim.x - kWarp) {
    const WeightSums total = sum_chunks(sums + row * chunks, chunks, Temperature(temperature));
    if (threadIdx.x % kWarp == 0) row_sums = {total.max, total.weights};
  }

  // First the lines and then the logits. As a loop, the second selection finds its instructions in the cache.
  const RowReader<Bits> logits({p.logits.data, p.logits.n}, map_entry(p.logits.map, row));
  RowReader<Bits> level({maxima, int64_t{chunks} * kWarp}, row);
  uint32_t first[1] = {threadIdx.x * kThreadItems};
  KeyRange<uint32_t> range;
#pragma unroll 1
  for (bool is_top = true;; is_top = false) {
    pick_best(level, first, order, k, is_top, range, histogram, picks);
    if (!is_top) break;
    const uint32_t listed = threadIdx.x / kLineThreads;
    level = logits;
    first[0] = listed < k ? picks[listed] * kLine + threadIdx.x % kLineThreads * kThreadItems : logits.n;
  }

  const Softmax softmax(row_sums, temperature);
  for (int part = threadIdx.x; part < p.parts; part += blockDim.x) p.write(row, part, softmax);
  rank_picks<kMaxFusedK>(logits, picks, k, order, [&](int rank, int32_t position, Bits bits) {
    p.write_place(row, rank, softmax.log_prob(widen_logit<kType>(bits), rank), position, bits);
  });
}

// Turns top_k's results into ours.
template <FloatType kType>
__global__ void __launch_bounds__(kSoftmaxThreads)
    normalise(const __grid_constant__ TopLogProbs p, Divisor<uint64_t> tiles,
              const WeightSums* __restrict__ sums, const LogitBits<kType>* __restrict__ values,
              const int32_t* __restrict__ positions) {
  const int64_t row = tiles.quotient(warp_in_grid<kSoftmaxThreads>()),
                first = (warp_in_grid<kSoftmaxThreads>() - row * tiles.value()) * kTile;
  if (row >= p.rows) return;
  const float temperature = load_option(p.temperature, p.entry(row));
  const uint32_t chunks = softmax_chunks(p.logits.n, sizeof(*values)), lane = threadIdx.x % kWarp;
  const Softmax softmax(sum_chunks(sums + row * chunks, chunks, Temperature(temperature)), temperature);
  for (int part = lane; part < p.parts && first == 0; part += kWarp) p.write(row, part, softmax);
  const int64_t offset = map_entry(p.logits.map, row) * p.k;
  for (int64_t place = first + lane; place < min(first + kTile, p.k); place += kWarp) {
    const auto bits = values[offset + place];
    p.write_place(row, place, softmax.log_prob(widen_logit<kType>(bits), place), positions[offset + place],
                  bits);
  }
}

template <FloatType kType>
void launch_kernels(const TopLogProbs& p, bool is_fused, Stream stream) {
  using Bits = LogitBits<kType>;
  Workspace scratch = p.scratch;
  const Arrays arrays(is_fused, p.rows, p.logits.n, p.k, sizeof(Bits), scratch);
  Bits* logits = static_cast<Bits*>(arrays.logits);
  const int64_t chunks = softmax_chunks(p.logits.n, sizeof(Bits)), tiles = ceil_div(p.k, kTile);
  if (!is_fused) run(p.selection(logits, arrays.positions, scratch), stream);
  launch(sum_each_chunk<kType>, grid_of_warps(p.rows * chunks), stream, p, Divisor<uint64_t>(chunks),
         arrays.sums, is_fused ? logits : nullptr);
  if (!is_fused) {
    note_path("top_log_probs.chunks");
    return launch(normalise<kType>, grid_of_warps(p.rows * tiles), stream, p, Divisor<uint64_t>(tiles),
                  arrays.sums, logits, arrays.positions);
  }
  // The last warp adds up the sums, so it should hold no line's maximum.
  const int64_t for_lines = round_up(chunks * kWarp / kThreadItems, kWarp) + kWarp,
                for_logits = round_up(p.k * kLineBytes / sizeof(Bits) / kThreadItems, kWarp);
  const int threads = std::min<int64_t>(std::max(for_lines, for_logits), kMaxSelectingThreads);
  launch(select_from_lines<kType>, {p.rows, threads}, stream, p, KeyOrder<Bits>(p.key_type, true),
         uint32_t(chunks), arrays.sums, logits);
}

}  // namespace

void run(const TopLogProbs& p, Stream stream) {
  const int bytes = bytes_of(p.logits.type);
  if (team_selects(p.logits.n, p.k)) {
    note_path("top_log_probs.team_selects");  // which is the only way, as it comes without scratch
    return run_short_rows(p, nullptr, stream);
  }
  if (take_path("top_log_probs.short_rows", p.logits.n <= kMaxTeamSoftmax)) {
    Workspace scratch = p.scratch;
    const Arrays arrays(/*is_fused=*/false, p.rows, p.logits.n, p.k, bytes, scratch);
    run(p.selection(arrays.logits, arrays.positions, scratch), stream);
    return run_short_rows(p, arrays.positions, stream);
  }
  const bool fits = p.scratch.fits([&](Workspace& w) { Arrays(true, p.rows, p.logits.n, p.k, bytes, w); });
  const bool is_fused = take_path("top_log_probs.fused", fits && suits_fusing(p.logits.n, p.k, bytes));
  with_logit_type(p.logits.type, [&](auto type) { launch_kernels<type()>(p, is_fused, stream); });
}

}  // namespace gatherops
