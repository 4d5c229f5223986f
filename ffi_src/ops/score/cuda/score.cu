// Scoring by the online softmax, which reads each logit once and counts on its way those that rank before
// the token. Where rows are many, a warp takes a whole row. Otherwise a warp takes a chunk and
// leaves 16 bytes in scratch, and a second kernel adds those up. Both ways give the same bits.
#include "base/cuda/prefetch.cuh"
#include "base/paths.h"
#include "engines/logits/cuda/softmax.cuh"
#include "ops/score/cuda/short_rows.h"
#include "ops/score/plan.h"

namespace gatherops {
namespace {

using namespace scoring;
using ChunkScore = ScoreTokens::ChunkScore;

template <FloatType kType>
struct Token {
  int64_t id;
  float logit, temperature;

  __device__ Token(const ScoreTokens& p, int64_t row_index)
      : id(p.tokens[map_entry(p.token_map, p.entry(row_index))]),
        temperature(load_option(p.temperature, p.entry(row_index))) {
    const auto holder =
        p.chosen.data ? LogitRow<kType>(p.chosen, p.entry(row_index)) : LogitRow<kType>(p.logits, row_index);
    logit = holder[clamp(id, 0, holder.n - 1)];
  }
};

// Counts those of a lane's logits that are NaN, above `logit` or, with kTies, equal to it.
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

// Counts those of a lane's logits that rank before the token.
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
__device__ void score_chunk(const SoftmaxChunk<kType>& chunk, const Token<kType>& token, ChunkScore& score) {
  const WeightSums sums = chunk.sums(Temperature(token.temperature), LogitVector<kType>::max(chunk.vectors));
  const int ahead = warp_sum(count_ahead(chunk, token));
  if (lane_index() == 0) score = {sums, ahead};
}

// Adds up the scores of a row's chunks, and writes the row's results.
template <FloatType kType>
__device__ void finish(const ScoreTokens& p, int64_t row, const Token<kType>& token, const ChunkScore* scores,
                       uint32_t chunks) {
  int ahead = 0;
#pragma unroll 4
  for (uint32_t i = lane_index(); i < chunks; i += kWarp) ahead += scores[i].ahead;
  const Softmax softmax(sum_chunks(scores, chunks, Temperature(token.temperature)), token.temperature);
  ahead = warp_sum(ahead);
  for (int part = lane_index(); part < p.parts; part += kWarp) {
    p.write(row, part, softmax);
    p.write_scores(row, part, softmax, token.id, token.logit, ahead);
  }
}

template <FloatType kType>
__global__ void __launch_bounds__(kSoftmaxThreads)
    score_rows(const __grid_constant__ ScoreTokens p, uint32_t chunks) {
  __shared__ ChunkScore of_warps[kSoftmaxThreads / kWarp][kMaxChunksOfWarp];
  ChunkScore* scores = of_warps[threadIdx.x / kWarp];
  const int64_t row = warp_in_grid<kSoftmaxThreads>();
  if (row >= p.rows) return;
  const Token<kType> token(p, row);
  const LogitRow<kType> logits(p.logits, row);
  for (uint32_t i = 0; i < chunks; ++i) score_chunk({logits, i}, token, scores[i]);
  __syncwarp();
  finish(p, row, token, scores, chunks);
}

// Registers hold too few loads to keep memory busy, so each warp also starts a later chunk on its way to L2.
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
__global__ void __launch_bounds__(kSoftmaxThreads)
    score_chunks(const __grid_constant__ ScoreTokens p, Divisor<uint64_t> chunks, Lookahead lookahead,
                 ChunkScore* scores) {
  const int64_t index = warp_in_grid<kSoftmaxThreads>(), row = chunks.quotient(index);
  if (row >= p.rows) return;
  const LogitRow<kType> logits(p.logits, row);
  const SoftmaxChunk<kType> chunk(logits, index - row * chunks.value());
  lookahead.prefetch_after(logits.data + chunk.begin);
  score_chunk(chunk, Token<kType>(p, row), scores[index]);
}

template <FloatType kType>
__global__ void __launch_bounds__(kSoftmaxThreads)
    add_chunk_scores(const __grid_constant__ ScoreTokens p, uint32_t chunks,
                     const ChunkScore* __restrict__ scores) {
  const int64_t row = warp_in_grid<kSoftmaxThreads>();
  if (row < p.rows) finish(p, row, Token<kType>(p, row), scores + row * chunks, chunks);
}

}  // namespace

void run(const ScoreTokens& p, Stream stream) {
  if (take_path("score.short_rows", p.logits.n <= kMaxTeamSoftmax)) return run_short_rows(p, stream);
  const int64_t chunks = softmax_chunks(p.logits.n, bytes_of(p.logits.type));
  with_logit_type(p.logits.type, [&]<FloatType kType>(FloatTypeConstant<kType>) {
    // Rows of one chunk have no scratch.
    if (take_path("score.rows", suits_one_warp(p.rows, chunks, multiprocessors())) || chunks == 1)
      return launch(score_rows<kType>, grid_of_warps(p.rows), stream, p, uint32_t(chunks));
    note_path("score.chunks");
    ChunkScore* scores = Workspace(p.scratch).take<ChunkScore>(p.rows * chunks);
    launch(score_chunks<kType>, grid_of_warps(p.rows * chunks), stream, p, Divisor<uint64_t>(chunks),
           Lookahead(p), scores);
    launch(add_chunk_scores<kType>, grid_of_warps(p.rows), stream, p, uint32_t(chunks), scores);
  });
}

}  // namespace gatherops
