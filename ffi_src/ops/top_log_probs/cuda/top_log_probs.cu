// The online softmax and a selection of the best k, in one of two ways that give the same bits.
//
// For a small k, the pass that sums the weights also leaves the maximum of each line. The best k logits lie
// in the k lines with the best maxima, so a block for each row finds them with two small radix selects. That
// reads the logits once, and k lines again. Otherwise top_k runs first, which reads the logits twice in all.
#include "base/paths.h"
#include "engines/logits/cuda/softmax.cuh"
#include "engines/select/cuda/block_select.cuh"
#include "ops/top_log_probs/problem.h"

namespace gatherops {
namespace {

using namespace selection;

constexpr int kThreads = 128, kWarps = kThreads / kWarp;
constexpr int kMaxSelectingThreads = TopLogProbs::kMaxCandidates / kThreadItems;
constexpr int kTile = 256;  // results that a warp writes

Grid grid_of_warps(int64_t count) { return {ceil_div(count, kWarps), kThreads}; }

// A line is one vector of each of 8 adjacent lanes, which hold 8 lines. They reduce all of those at once, by
// recursive halving, and lane i of the 8 is left with the maximum of their line i.
template <FloatType kType>
__device__ LogitBits<kType> line_maximum(const SoftmaxChunk<kType>& chunk) {
  using Vector = LogitVector<kType>;
  constexpr int kLanes = SoftmaxChunk<kType>::kVectors;
  static_assert(kLanes * sizeof(Vector) == TopLogProbs::kLineBytes);
  uint32_t best[kLanes];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    const uint32_t* words = chunk.vectors[i].words;
    best[i] = Vector::max_of_words(Vector::max_of_words(words[0], words[1]),
                                   Vector::max_of_words(words[2], words[3]));
  }
#pragma unroll
  for (int half = kLanes / 2; half > 0; half /= 2) {
    const bool is_upper = threadIdx.x & half;
#pragma unroll
    for (int i = 0; i < kLanes / 2; ++i) {
      if (i >= half) continue;
      const uint32_t kept = is_upper ? best[i + half] : best[i], given = is_upper ? best[i] : best[i + half];
      best[i] = Vector::max_of_words(kept, __shfl_xor_sync(kAllLanes, given, half));
    }
  }
  return Vector::kPerWord == 1 ? best[0] : Vector::max_of_words(best[0], best[0] >> 16);
}

// Fills `sums`, [rows, chunks], and unless it is null `maxima`, [rows, lines].
template <FloatType kType>
__global__ void __launch_bounds__(kThreads)
    sum_each_chunk(const __grid_constant__ TopLogProbs p, Divisor<uint64_t> chunks, WeightSums* sums,
                   LogitBits<kType>* maxima) {
  constexpr int kLanes = SoftmaxChunk<kType>::kVectors;
  const int64_t index = warp_in_grid<kThreads>(), row = chunks.quotient(index);
  if (row >= p.rows) return;
  const float temperature = load_option(p.temperature, p.entry(row));
  const SoftmaxChunk<kType> chunk(LogitRow<kType>(p.logits, row), index - row * chunks.value());
  const unsigned lane = threadIdx.x % kWarp;
  const LogitBits<kType> best = line_maximum(chunk);
  if (maxima) maxima[index * kWarp + lane % kLanes * (kWarp / kLanes) + lane / kLanes] = best;
  const WeightSums of_chunk = chunk.sums(Temperature(temperature), widen_logit<kType>(best));
  if (lane == 0) sums[index] = {of_chunk.max, of_chunk.weights};
}

template <FloatType kType>
__global__ void __launch_bounds__(kMaxSelectingThreads)
    select_from_lines(const __grid_constant__ TopLogProbs p, KeyOrder<LogitBits<kType>> order,
                      uint32_t chunks, const WeightSums* __restrict__ sums, const LogitBits<kType>* maxima) {
  using Bits = LogitBits<kType>;
  constexpr uint32_t kLine = TopLogProbs::kLineBytes / sizeof(Bits), kLineThreads = kLine / kThreadItems;
  __shared__ int32_t picks[TopLogProbs::kMaxFusedK];
  __shared__ BlockHistogram histogram;
  __shared__ WeightSums row_sums;
  const int64_t row = blockIdx.x;
  const uint32_t k = p.k;
  const float temperature = load_option(p.temperature, p.entry(row));
  histogram.clear();
  if (threadIdx.x >= blockDim.x - kWarp) {
    const WeightSums total =
        sum_chunks(chunks, Temperature(temperature), [=](uint32_t i) { return sums[row * chunks + i]; });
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
  rank_picks<TopLogProbs::kMaxFusedK>(logits, picks, k, order, [&](int rank, int32_t position, Bits bits) {
    p.write_place<kType>(row, rank, softmax.log_prob(widen_logit<kType>(bits), rank), position, bits);
  });
}

// Turns top_k's results into ours. Without `sums`, a warp sums its row itself.
template <FloatType kType>
__global__ void __launch_bounds__(kThreads)
    normalise(const __grid_constant__ TopLogProbs p, Divisor<uint64_t> tiles,
              const WeightSums* __restrict__ sums, const LogitBits<kType>* __restrict__ values,
              const int32_t* __restrict__ positions) {
  const int64_t row = tiles.quotient(warp_in_grid<kThreads>()),
                first = (warp_in_grid<kThreads>() - row * tiles.value()) * kTile;
  if (row >= p.rows) return;
  const float temperature = load_option(p.temperature, p.entry(row));
  const uint32_t chunks = softmax_chunks(p.logits.n, sizeof(*values)), lane = threadIdx.x % kWarp;
  const Softmax softmax(
      sums ? sum_chunks(chunks, Temperature(temperature), [=](uint32_t i) { return sums[row * chunks + i]; })
           : sum_row(LogitRow<kType>(p.logits, row), temperature, [](const auto&) {}),
      temperature);
  for (int part = lane; part < p.parts && first == 0; part += kWarp) p.write(row, part, softmax);
  const int64_t offset = map_entry(p.logits.map, row) * p.k;
  for (int64_t place = first + lane; place < min(first + kTile, p.k); place += kWarp) {
    const auto bits = values[offset + place];
    p.write_place<kType>(row, place, softmax.log_prob(widen_logit<kType>(bits), place),
                         positions[offset + place], bits);
  }
}

template <FloatType kType>
void run_fused(const TopLogProbs& p, Stream stream) {
  using Bits = LogitBits<kType>;
  Workspace scratch = p.scratch;
  const auto [sums, maxima] = TopLogProbs::carve_fused(p.rows, p.logits.n, sizeof(Bits), scratch);
  const int64_t chunks = softmax_chunks(p.logits.n, sizeof(Bits));
  launch(sum_each_chunk<kType>, grid_of_warps(p.rows * chunks), stream, p, Divisor<uint64_t>(chunks), sums,
         static_cast<Bits*>(maxima));
  // The last warp adds up the sums, so it should hold no line's maximum.
  const int64_t for_lines = round_up(chunks * kWarp / kThreadItems, kWarp) + kWarp,
                for_logits = round_up(p.k * TopLogProbs::kLineBytes / sizeof(Bits) / kThreadItems, kWarp);
  const int threads = std::min<int64_t>(std::max(for_lines, for_logits), kMaxSelectingThreads);
  launch(select_from_lines<kType>, {p.rows, threads}, stream, p, KeyOrder<Bits>(p.key_type, true),
         uint32_t(chunks), sums, static_cast<const Bits*>(maxima));
}

template <FloatType kType>
void run_after_top_k(const TopLogProbs& p, Stream stream) {
  using Bits = LogitBits<kType>;
  Workspace scratch = p.scratch;
  auto [sums, values, positions] = TopLogProbs::carve_unfused(p.rows, p.logits.n, p.k, sizeof(Bits), scratch);
  run(p.selection(values, positions, scratch), stream);
  const int64_t chunks = softmax_chunks(p.logits.n, sizeof(Bits)), tiles = ceil_div(p.k, kTile);
  if (take_path("top_log_probs.rows", suits_one_warp(p) && (tiles == 1 || chunks == 1))) {
    sums = nullptr;
  } else {
    note_path("top_log_probs.chunks");
    launch(sum_each_chunk<kType>, grid_of_warps(p.rows * chunks), stream, p, Divisor<uint64_t>(chunks), sums,
           static_cast<Bits*>(nullptr));
  }
  launch(normalise<kType>, grid_of_warps(p.rows * tiles), stream, p, Divisor<uint64_t>(tiles), sums,
         static_cast<const Bits*>(values), positions);
}

}  // namespace

void run(const TopLogProbs& p, Stream stream) {
  const int bytes = bytes_of(p.logits.type);
  const bool fuses = TopLogProbs::suits_fusing(p.logits.n, p.k, bytes) && p.scratch.fits([&](Workspace& w) {
    TopLogProbs::carve_fused(p.rows, p.logits.n, bytes, w);
  });
  with_logit_type(p.logits.type, [&]<FloatType kType>(FloatTypeConstant<kType>) {
    take_path("top_log_probs.fused", fuses) ? run_fused<kType>(p, stream) : run_after_top_k<kType>(p, stream);
  });
}

}  // namespace gatherops
