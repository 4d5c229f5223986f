// Scoring by the online softmax, which reads each logit once and counts on its way those that rank before
// the token. Where rows are short or many, a warp takes a whole row. Otherwise a warp takes a chunk and
// leaves 16 bytes in scratch, and a second kernel adds those up. Both ways give the same bits.
#include "base/cuda/prefetch.cuh"
#include "base/paths.h"
#include "engines/logits/cuda/softmax.cuh"
#include "ops/score/problem.h"

namespace gatherops {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / kWarp;

using ChunkScore = ScoreTokens::ChunkScore;

template <FloatType kType>
struct Token {
  int64_t id;
  float logit;

  __device__ Token(const ScoreTokens& p, int64_t row_index)
      : id(p.tokens[map_entry(p.token_map, p.entry(row_index))]) {
    const auto holder =
        p.chosen.data ? LogitRow<kType>(p.chosen, p.entry(row_index)) : LogitRow<kType>(p.logits, row_index);
    logit = holder[clamp(id, 0, holder.n - 1)];
  }
};

// How many of a lane's logits are NaN, above `logit` or, with kTies, equal to it.
template <bool kTies, FloatType kType>
__device__ int count_above(const SoftmaxChunk<kType>& chunk, float logit) {
  if constexpr (kType == FloatType::kF32) {
    int count = 0;
    chunk.for_each_vector([&](int i) {
#pragma unroll
      for (int j = 0; j < 4; ++j)
        count += kTies ? !(chunk.vectors[i][j] < logit) : !(chunk.vectors[i][j] <= logit);
    });
    return count;
  } else {
    // Pairs are compared and counted in their own type, which holds every integer up to 256.
    using Pair = std::conditional_t<kType == FloatType::kF16, __half2, __nv_bfloat162>;
    const Pair bound(logit, logit);
    Pair counts(0.0f, 0.0f);
    chunk.for_each_vector([&](int i) {
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const Pair pair = reinterpret_cast<const Pair&>(chunk.vectors[i].words[j]);
        counts = __hadd2(counts, kTies ? __hgeu2(pair, bound) : __hgtu2(pair, bound));
      }
    });
    return __low2float(counts) + __high2float(counts);
  }
}

// How many of a lane's logits rank before the token.
template <FloatType kType>
__device__ int count_ahead(const SoftmaxChunk<kType>& chunk, const Token<kType>& token) {
  const bool is_nan = isnan(token.logit);
  const uint32_t ties_end = clamp(token.id, chunk.begin, chunk.begin + chunk.length);
  if (!is_nan && ties_end == chunk.begin) return count_above<false>(chunk, token.logit);
  if (!is_nan && ties_end == chunk.begin + chunk.kLength) return count_above<true>(chunk, token.logit);
  int count = 0;
  chunk.for_each_vector([&](int i) {
    const int ties = ties_end - chunk.position(i);
#pragma unroll
    for (int j = 0; j < LogitVector<kType>::kSize; ++j) {
      const float x = chunk.vectors[i][j];
      count += is_nan ? j < ties && isnan(x) : j < ties ? !(x < token.logit) : !(x <= token.logit);
    }
  });
  return count;
}

template <FloatType kType>
__device__ void finish(const ScoreTokens& p, int64_t row, const Softmax& softmax, const Token<kType>& token,
                       int ahead_in_lane) {
  const int ahead = warp_sum(ahead_in_lane);
  for (int part = threadIdx.x % kWarp; part < p.parts; part += kWarp) {
    p.write(row, part, softmax);
    p.write_scores(row, part, softmax, token.id, token.logit, ahead);
  }
}

template <FloatType kType>
__global__ void __launch_bounds__(kThreads) score_rows(const __grid_constant__ ScoreTokens p) {
  const int64_t row = warp_in_grid<kThreads>();
  if (row >= p.rows) return;
  const float temperature = load_option(p.temperature, p.entry(row));
  const Token<kType> token(p, row);
  int ahead = 0;
  const WeightSums sums =
      sum_row(LogitRow<kType>(p.logits, row), temperature,
              [&](const SoftmaxChunk<kType>& chunk) { ahead += count_ahead(chunk, token); });
  finish(p, row, Softmax(sums, temperature), token, ahead);
}

// Registers hold too few loads to keep memory busy. So each warp also starts a later chunk on its way into
// L2.
struct Lookahead {
  static constexpr int kCacheDivisor = 6, kLineBytes = kSoftmaxChunkBytes / kWarp;

  int64_t bytes;
  const std::byte* end;

  explicit Lookahead(const ScoreTokens& p)
      : bytes(device_attribute(cudaDevAttrL2CacheSize) / kCacheDivisor / kLineBytes * kLineBytes),
        end(p.logits.data + entries_of(p.logits.map, p.rows) * p.logits.n * bytes_of(p.logits.type)) {}

  __device__ void prefetch_after(const void* chunk) const {
    const std::byte* line = static_cast<const std::byte*>(chunk) + bytes + lane_index() * kLineBytes;
    if (line < end) prefetch_l2(line);
  }
};

template <FloatType kType>
__global__ void __launch_bounds__(kThreads)
    score_chunks(const __grid_constant__ ScoreTokens p, Divisor<uint64_t> chunks, Lookahead lookahead,
                 ChunkScore* scores) {
  const int64_t index = warp_in_grid<kThreads>(), row = chunks.quotient(index);
  if (row >= p.rows) return;
  const float temperature = load_option(p.temperature, p.entry(row));
  const LogitRow<kType> logits(p.logits, row);
  const SoftmaxChunk<kType> chunk(logits, index - row * chunks.value());
  lookahead.prefetch_after(logits.data + chunk.begin);
  const Token<kType> token(p, row);
  const ChunkScore score{chunk.sums(Temperature(temperature)), warp_sum(count_ahead(chunk, token))};
  if (threadIdx.x % kWarp == 0) scores[index] = score;
}

template <FloatType kType>
__global__ void __launch_bounds__(kThreads)
    add_chunk_scores(const __grid_constant__ ScoreTokens p, uint32_t chunks,
                     const ChunkScore* __restrict__ scores) {
  const int64_t row = warp_in_grid<kThreads>();
  if (row >= p.rows) return;
  scores += row * chunks;
  const float temperature = load_option(p.temperature, p.entry(row));
  const Token<kType> token(p, row);
  int ahead = 0;
#pragma unroll 4
  for (uint32_t i = threadIdx.x % kWarp; i < chunks; i += kWarp) ahead += scores[i].ahead;
  const WeightSums sums =
      sum_chunks(chunks, Temperature(temperature), [=](uint32_t i) { return scores[i].sums; });
  finish(p, row, Softmax(sums, temperature), token, ahead);
}

}  // namespace

void run(const ScoreTokens& p, Stream stream) {
  const auto warps = [](int64_t count) { return Grid{ceil_div(count, kWarps), kThreads}; };
  with_logit_type(p.logits.type, [&]<FloatType kType>(FloatTypeConstant<kType>) {
    if (take_path("score.rows", suits_one_warp(p)))
      return launch(score_rows<kType>, warps(p.rows), stream, p);
    note_path("score.chunks");
    const int64_t chunks = softmax_chunks(p.logits.n, bytes_of(kType));
    ChunkScore* scores = Workspace(p.scratch).take<ChunkScore>(p.rows * chunks);
    launch(score_chunks<kType>, warps(p.rows * chunks), stream, p, Divisor<uint64_t>(chunks), Lookahead(p),
           scores);
    launch(add_chunk_scores<kType>, warps(p.rows), stream, p, uint32_t(chunks), scores);
  });
}

}  // namespace gatherops
