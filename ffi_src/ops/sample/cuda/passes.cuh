// The passes over a whole row, in which every warp of the team takes tiles in turn.
#pragma once

#include "ops/sample/cuda/row.cuh"

namespace gatherops::sampling {

// The first pass puts each tile's maximum into `sums`, and if the request weighs, also the tile's weight
// relative to that. If it selects, the pass also fills `bests`, and takes a sample of the row into the list.
template <FloatType kType>
__device__ __forceinline__ void summarise(const Row<kType>& row, const Request& request) {
  uint32_t* sample = in_team_block(list_memory<uint32_t>(), kLeader);
  row.template read_tiles<true>([&](uint32_t tile, uint32_t, const auto& vectors) {
    // Four adjacent lanes hold four chunks, and each ends up with the best of one.
    const LogitBits<kType> best = LogitVector<kType>::max_of_own_run(vectors);
    if (request.selects) {
      const uint32_t v = lane_index() % 4,
                     chunk = tile * kTileChunks + v * (kTileChunks / 4) + lane_index() / 4;
      row.bests()[chunk] = best;
      // The sampled word is word v of vector v. An index that is not constant would cost the registers.
      const uint32_t even = v & 2 ? vectors[2].words[2] : vectors[0].words[0];
      const uint32_t odd = v & 2 ? vectors[3].words[3] : vectors[1].words[1];
      const uint32_t index = chunk >> row.layout.sample_shift;
      if (index << row.layout.sample_shift == chunk) sample[index] = v & 1 ? odd : even;
    }
    const float tile_max = warp_max_or_nan(widen_logit<kType>(best));
    float sum = 0;
    if (request.weighs) {
      const Weights weights(request.filters.temperature, tile_max);
#pragma unroll
      for (uint32_t i = 0; i < row.kChunk; ++i) sum += weights(vectors[i / row.kSize][i % row.kSize]);
      sum = warp_sum(sum);
    }
    if (lane_index() == 0)
      row.sums()[tile] = uint64_t{__float_as_uint(tile_max)} << 32 | __float_as_uint(sum);
  });
}

// How many tokens lie inside a bracket and above it.
struct Tally {
  uint32_t inside = 0, above = 0;
  uint32_t first_depth = UINT32_MAX, last_depth = 0;  // of those inside, if a pass has counted them
};

// Lists the tokens inside the bracket. For each tile, it counts those and sums the weights of those above.
template <FloatType kType>
__device__ __forceinline__ void split_tiles(const Row<kType>& row, Bracket bracket) {
  Tally* tally = in_team_block(&shared<Tally>(), kLeader);
  Key* list = in_team_block(list_memory<Key>(), kLeader);
  const float least_above = logit_at(bracket.begin - 1), least = bracket.least();
  float top = -kInfinity, bottom = kInfinity;
  uint32_t above = 0;
  row.template read_tiles<false>([&](uint32_t tile, uint32_t first, const auto& vectors) {
    float sum = 0, count = 0;
    uint32_t mask = 0;
#pragma unroll
    for (uint32_t i = 0; i < row.kChunk; ++i) {
      const float logit = vectors[i / row.kSize][i % row.kSize];
      // These need no branch and no select, both of which the compiler would make of the same in C++.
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
    const auto store = [&](uint32_t slot, uint32_t bit) {
      list[slot] = row.key_at(first + row.offset_of(bit));
    };
    const uint32_t inside = append(mask, &tally->inside, row.layout.capacity, store);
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

// Divides a bracket into bins of equally many depths. What lies above the bracket falls into the first.
//
// Floats crowd around zero, so such bins differ widely in width. With `is_even`, an offset first moves the
// bracket away from zero, to where floats are spaced almost evenly. Adding it rounds up and taking it off
// rounds down, which keeps the edges of the bins exact.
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

// Adds each token's weight times `unit`, or 1 if that is 0, to its bin of 64 bits in the leader. Each block
// first adds the low words in a column for each lane, so that equal logits never contend.
template <FloatType kType>
__device__ __forceinline__ void histogram(const Row<kType>& row, Bracket bracket, bool is_even, float unit) {
  const Digits digits(bracket, is_even);
  const float least = bracket.least(), one = unit == 0;
  uint32_t *columns = list_memory<uint32_t>(), *high = shared_bins() + 2 * Digits::kCount;
  clear(columns, Digits::kCount * kWarp);
  clear(high, Digits::kCount);
  __syncthreads();
  row.template read_tiles<false>([&](uint32_t, uint32_t, const auto& vectors) {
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
  uint64_t* bins = in_team_block(reinterpret_cast<uint64_t*>(shared_bins()), kLeader);
  for_each_index(Digits::kCount, [&](uint32_t bin) {
    uint64_t sum = uint64_t{high[bin]} << 32;
#pragma unroll 4
    for (uint32_t i = 0; i < kWarp; ++i) sum += columns[bin * kWarp + (bin + i) % kWarp];
    atomic_add_wide(bins + bin, sum);
  });
}

// Writes the row with -inf from the cut on. With a cut of 0 it reads nothing. Its tiles begin where the
// result is aligned.
template <FloatType kType>
__device__ __forceinline__ void write(const Row<kType>& row, Rank cut, LogitBits<kType>* out) {
  using Bits = LogitBits<kType>;
  using Vector = LogitVector<kType>;
  constexpr uint32_t kMask = Bits(~0);
  const uint32_t n = row.logits.n, skew = reinterpret_cast<uintptr_t>(out) % sizeof(Vector) / sizeof(Bits);
  const float least_before = logit_at(depth_in(cut)), least_after = logit_at(depth_in(cut) - 1);
#pragma unroll 1
  for (uint32_t i = warp_in_team() * row.kTile + lane_index() * row.kSize; i < n + skew;
       i += team_warps() * row.kTile) {
    Vector vectors[kTileVectors];
#pragma unroll
    for (Vector& vector : vectors) vector = Vector::masked();
    if (cut > 0) row.logits.load([&](int v) { return i - skew + v * row.kStride; }, vectors);
#pragma unroll
    for (uint32_t v = 0; v < kTileVectors; ++v) {
      const uint32_t first = i + v * row.kStride - skew;  // wraps around before the row
      if (cut > 0 && cut < kNoCut) {
#pragma unroll
        for (uint32_t j = 0; j < row.kSize; ++j) {
          const uint32_t mask = kMask << (j % Vector::kPerWord * 16);
          uint32_t& word = vectors[v].words[j / Vector::kPerWord];
          const float least = first + j < position_in(cut) ? least_before : least_after;
          if (!(vectors[v][j] >= least)) word = (word & ~mask) | (Vector::masked().words[0] & mask);
        }
      }
      vectors[v].store(out, n, first);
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

// Waits for the leader's next pass and helps with it. It returns false if the leader dismisses the team
// instead, by calling `Cluster::arrive` without having asked for a pass.
template <FloatType kType>
__device__ __noinline__ bool join_pass() {
  Cluster::sync();
  const Pass pass = shared<Pass>();
  if (pass.kind == Pass::kNone) return false;
  Row<kType> row = shared<Row<kType>>();
  row.weights = {shared<Request>().filters.temperature, pass.max};
  if (pass.kind == Pass::kSplit) split_tiles(row, pass.bracket);
  if (pass.kind == Pass::kHistogram) histogram(row, pass.bracket, pass.is_even, pass.unit);
  if (pass.kind == Pass::kWrite) write(row, pass.cut, static_cast<LogitBits<kType>*>(pass.out));
  __syncthreads();
  if (threadIdx.x == 0) shared<Pass>().kind = Pass::kNone;
  Cluster::sync();
  return true;
}

template <FloatType kType>
__device__ __forceinline__ void lead_pass(const Row<kType>& row, Pass pass) {
  pass.max = logit_at(row.top);
  if (threadIdx.x < Cluster::blocks()) *in_team_block(&shared<Pass>(), threadIdx.x) = pass;
  join_pass<kType>();
}

}  // namespace gatherops::sampling
