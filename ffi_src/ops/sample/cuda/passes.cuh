// The passes over a whole row, in which every warp of the team takes tiles in turn.
#pragma once

#include "ops/sample/cuda/row.cuh"

namespace gatherops::sampling {

constexpr uint32_t kTilesAhead = 1;  // that each warp prefetches

// Calls f(tile, position, vectors), with this lane's vectors from that position on at intervals of kStride.
// Passes after the first go backwards, since the end of the row is likelier to be still in L2.
template <bool kIsFirst, FloatType kType, class F>
__device__ __forceinline__ void for_each_tile(const Row<kType>& row, F f) {
  const uint32_t step = kIsFirst ? Team::warps() : -Team::warps();
#pragma unroll 1
  for (uint32_t tile = kIsFirst ? Team::warp() : row.layout.tiles - 1 - Team::warp(); tile < row.layout.tiles;
       tile += step) {
    const uint32_t first = tile * row.kTile + lane_index() * row.kSize;
    LogitVector<kType> vectors[kTileVectors];
    row.prefetch(tile + (kIsFirst ? kTilesAhead : 1) * step);
    row.logits.load(first, row.kStride, vectors);
    f(tile, first, vectors);
  }
}

// Puts each tile's maximum into `sums`, and with `weighs` its weight relative to that. With `selects`, it
// also fills `bests` and takes the sample.
template <FloatType kType>
__device__ __forceinline__ void summarise(const Row<kType>& row, bool weighs, bool selects) {
  using Vector = LogitVector<kType>;
  uint32_t* sample = Team::in_leader(list_memory<uint32_t>());
  for_each_tile<true>(row, [&](uint32_t tile, uint32_t, const Vector(&vectors)[kTileVectors]) {
    const auto max = Vector::max_of_words;
    const auto best_of = [&](int v) {
      return max(max(vectors[v].words[0], vectors[v].words[1]),
                 max(vectors[v].words[2], vectors[v].words[3]));
    };
    // Four adjacent lanes hold four chunks. They transpose them, so that each has the best of one.
    const auto merge = [&](uint32_t a, uint32_t b, uint32_t distance) {
      const bool is_upper = lane_index() & distance;
      return max(is_upper ? b : a, __shfl_xor_sync(kAllLanes, is_upper ? a : b, distance));
    };
    uint32_t best = merge(merge(best_of(0), best_of(1), 1), merge(best_of(2), best_of(3), 1), 2);
    if (Vector::kPerWord == 2) best = max(best, best >> 16);
    if (selects) {
      const uint32_t v = lane_index() % 4,
                     chunk = tile * kTileChunks + v * (kTileChunks / 4) + lane_index() / 4;
      row.bests()[chunk] = best;
      const uint32_t even = v & 2 ? vectors[2].words[2] : vectors[0].words[0];
      const uint32_t odd = v & 2 ? vectors[3].words[3] : vectors[1].words[1];
      const uint32_t index = chunk >> row.layout.sample_shift;
      if (index << row.layout.sample_shift == chunk) sample[index] = v & 1 ? odd : even;
    }
    const float tile_max = warp_max_or_nan(widen_logit<kType>(best));
    float sum = 0;
    if (weighs) {
      const Weights weights{row.weights.scale, tile_max};
#pragma unroll
      for (uint32_t i = 0; i < row.kChunk; ++i) sum += weights(vectors[i / row.kSize][i % row.kSize]);
      sum = warp_sum(sum);
    }
    if (lane_index() == 0)
      row.sums()[tile] = uint64_t{__float_as_uint(tile_max)} << 32 | __float_as_uint(sum);
  });
}

// Lists the tokens inside the bracket and counts them for each tile. Sums the weights of those above it.
template <FloatType kType>
__device__ __forceinline__ void split(const Row<kType>& row, Bracket bracket) {
  Tally* tally = Team::in_leader(&shared<Tally>());
  Key* list = Team::in_leader(list_memory<Key>());
  const float least_above = bracket.least_above(), least = bracket.least();
  float top = -kInfinity, bottom = kInfinity;
  uint32_t above = 0;
  for_each_tile<false>(
      row, [&](uint32_t tile, uint32_t first, const LogitVector<kType>(&vectors)[kTileVectors]) {
        float sum = 0, count = 0;
        uint32_t mask = 0;
#pragma unroll
        for (uint32_t i = 0; i < row.kChunk; ++i) {
          const float logit = vectors[i / row.kSize][i % row.kSize];
          // The compiler would branch around the weight, and select where these predicate.
          asm("{.reg .pred above, inside;\n"
              "setp.ge.f32 above, %5, %6;\n"
              "setp.ge.and.f32 inside, %5, %7, !above;\n"
              "@above add.f32 %0, %0, %8;\n"
              "@above add.f32 %1, %1, 0f3f800000;\n"
              "@inside or.b32 %2, %2, %9;\n"
              "@inside max.f32 %3, %3, %5;\n"
              "@inside min.f32 %4, %4, %5;}"
              : "+f"(sum), "+f"(count), "+r"(mask), "+f"(top), "+f"(bottom)
              : "f"(logit), "f"(least_above), "f"(least), "f"(row.weights(logit)), "r"(1u << i));
        }
        above += count;
        sum = warp_sum(sum);
        const uint32_t inside =
            append(mask, &tally->inside, row.layout.capacity, [&](uint32_t slot, uint32_t bit) {
              const uint32_t position = first + row.offset_of(bit);
              list[slot] = row.key_of(row.logits[position], position);
            });
        if (lane_index() == 0) row.sums()[tile] = row.fixed(sum), row.counts()[tile] = inside;
      });
  above = warp_sum(above);
  const uint32_t first_depth = warp_min(depth_of(top));
  const uint32_t last_depth = warp_max(depth_of(bottom));
  if (lane_index() == 0) {
    atomicAdd(&tally->above, above);
    atomicMin(&tally->first_depth, first_depth);
    atomicMax(&tally->last_depth, last_depth);
  }
}

// Divides a bracket into bins by depth. What lies above it falls into the first.
//
// Depths crowd around zero. For bins of even width, an offset first moves the bracket between two powers of
// two or so. Rounding that sum up, and its inverse down, keeps the edges of the bins exact.
class Digits {
 public:
  static constexpr uint32_t kBits = 8, kCount = 1 << kBits;

  __device__ Digits(Bracket bracket, bool is_even) : bracket_(bracket), top_(logit_at(bracket.begin)) {
    const float offset = top_ - 2 * bracket.least();
    offset_ = is_even && fabsf(offset) < kInfinity ? offset : 0;
    base_ = shifted_depth(top_);
    const uint32_t last = shifted_depth(bracket.least()) - base_;
    shift_ = max(int(32 - kBits) - __clz(last), 0);
    last_ = last >> shift_;
  }

  __device__ uint32_t operator()(float logit) const {
    return (shifted_depth(fminf(logit, top_)) - base_) >> shift_;
  }
  __device__ uint32_t last() const { return last_; }

  __device__ Bracket bracket(uint32_t bin) const {
    return {bin > 0 ? edge(bin) : bracket_.begin, bin < last_ ? edge(bin + 1) : bracket_.end};
  }

 private:
  __device__ uint32_t shifted_depth(float logit) const { return depth_of(__fadd_ru(logit, offset_)); }
  __device__ uint32_t edge(uint32_t bin) const {
    return depth_of(__fadd_rd(logit_at(base_ + (bin << shift_)), -offset_));
  }

  Bracket bracket_;
  float top_, offset_;
  uint32_t base_, shift_, last_;
};

// Adds the tokens' weights times `unit`, or without a unit counts them, in the leader's bins of 64 bits. Each
// block first adds the low words in a column for each lane, so that equal logits never contend.
template <FloatType kType>
__device__ __forceinline__ void histogram(const Row<kType>& row, Bracket bracket, bool is_even, float unit) {
  const Digits digits(bracket, is_even);
  const float least = bracket.least(), one = unit == 0;
  uint32_t *columns = list_memory<uint32_t>(), *high = shared_bins() + 2 * Digits::kCount;
  clear(columns, Digits::kCount * kWarp);
  clear(high, Digits::kCount);
  __syncthreads();
  for_each_tile<false>(row, [&](uint32_t, uint32_t, const LogitVector<kType>(&vectors)[kTileVectors]) {
#pragma unroll
    for (uint32_t i = 0; i < row.kChunk; ++i) {
      const float logit = vectors[i / row.kSize][i % row.kSize];
      if (logit >= least) {
        const uint32_t bin = digits(logit);
        atomic_add_wide(columns + bin * kWarp + lane_index(), high + bin,
                        __float2ull_rn(fmaf(row.weights(logit), unit, one)));
      }
    }
  });
  __syncthreads();
  uint64_t* bins = Team::in_leader(reinterpret_cast<uint64_t*>(shared_bins()));
#pragma unroll 1
  for (uint32_t bin = threadIdx.x; bin < Digits::kCount; bin += blockDim.x) {
    uint64_t sum = uint64_t{high[bin]} << 32;
#pragma unroll 4
    for (uint32_t i = 0; i < kWarp; ++i) sum += columns[bin * kWarp + (bin + i) % kWarp];
    atomic_add_wide(bins + bin, sum);
  }
}

// Writes the row with -inf from the cut on. A cut of 0 reads nothing.
template <FloatType kType>
__device__ __forceinline__ void write(const Row<kType>& row, Rank cut, LogitBits<kType>* out) {
  using Bits = LogitBits<kType>;
  using Vector = LogitVector<kType>;
  constexpr uint32_t kMask = Bits(~0), kDropped = kMinusInfinityBits<kType> * (UINT32_MAX / kMask);
  const uint32_t n = row.logits.n, skew = reinterpret_cast<uintptr_t>(out) % sizeof(Vector) / sizeof(Bits);
  const float least_before = logit_at(depth_in(cut)), least_after = logit_at(depth_in(cut) - 1);
#pragma unroll 1
  for (uint32_t i = Team::warp() * row.kTile + lane_index() * row.kSize; i < n + skew;
       i += Team::warps() * row.kTile) {
    Vector vectors[kTileVectors];
#pragma unroll
    for (Vector& vector : vectors) vector = {{kDropped, kDropped, kDropped, kDropped}};
    if (cut > 0) row.logits.load(i - skew, row.kStride, vectors);
#pragma unroll
    for (uint32_t v = 0; v < kTileVectors; ++v) {
      const uint32_t first = i + v * row.kStride - skew;  // wraps around before the row
      if (cut > 0 && cut < kNoCut) {
#pragma unroll
        for (uint32_t j = 0; j < row.kSize; ++j) {
          const uint32_t mask = kMask << (j % Vector::kPerWord * 16);
          uint32_t& word = vectors[v].words[j / Vector::kPerWord];
          const float least = first + j < position_in(cut) ? least_before : least_after;
          if (!(vectors[v][j] >= least)) word = (word & ~mask) | (kDropped & mask);
        }
      }
      if (first < n && first + row.kSize <= n) {
        *reinterpret_cast<Vector*>(out + first) = vectors[v];
      } else {
#pragma unroll
        for (uint32_t j = 0; j < row.kSize; ++j) {
          if (first + j < n) out[first + j] = vectors[v].bits(j);
        }
      }
    }
  }
}

// A pass after the first, which the leader asks of the team.
struct Pass {
  enum Kind : uint16_t { kNone, kSplit, kHistogram, kWrite };

  Kind kind;
  bool is_even;
  float max, unit;
  Bracket bracket;
  Rank cut;
  void* out;
};

// Returns false if the leader has dismissed the team instead of asking for another pass.
template <FloatType kType>
__device__ __noinline__ bool join_pass() {
  Team::sync();
  const Pass pass = shared<Pass>();
  if (pass.kind == Pass::kNone) return false;
  Row<kType> row = shared<Row<kType>>();
  row.weights.max = pass.max;
  if (pass.kind == Pass::kSplit) split(row, pass.bracket);
  if (pass.kind == Pass::kHistogram) histogram(row, pass.bracket, pass.is_even, pass.unit);
  if (pass.kind == Pass::kWrite) write(row, pass.cut, static_cast<LogitBits<kType>*>(pass.out));
  __syncthreads();
  if (threadIdx.x == 0) shared<Pass>().kind = Pass::kNone;
  Team::sync();
  return true;
}

template <FloatType kType>
__device__ __forceinline__ void lead_pass(const Row<kType>& row, Pass pass) {
  pass.max = row.weights.max;
  if (threadIdx.x < Team::blocks()) *Team::in_block(&shared<Pass>(), threadIdx.x) = pass;
  join_pass<kType>();
}

}  // namespace gatherops::sampling
