// A short row in the registers of a team, which is anything from one thread to a block.
//
// Each thread holds a run of adjacent logits, and -inf beyond the row's end. A warp moves its threads' runs
// through shared memory, so that it reads and writes global memory in order, whatever the rows' length and
// alignment. The logits' type is no template parameter, since only those moves and the conversions know it.
#pragma once

#include <numeric>

#include "engines/logits/cuda/row.cuh"
#include "engines/logits/plan.h"
#include "engines/logits/softmax.h"
#include "engines/scan/cuda/block_scan.cuh"

namespace gatherops {

// The threads that share a row. Every thread of the block calls these functions, also if its team has no row.
template <int kItems>
class RowTeam {
 public:
  __device__ explicit RowTeam(TeamShape shape) : shift_(kItems > kMaxLoneItems ? shape.shift : 0) {}

  __device__ int size() const { return 1 << shift_; }
  __device__ int member() const { return threadIdx.x & (size() - 1); }
  __device__ int in_block() const { return threadIdx.x >> shift_; }
  __device__ int per_block() const { return kTeamBlock >> shift_; }
  __device__ int64_t in_grid() const { return int64_t{blockIdx.x} * per_block() + in_block(); }

  __device__ void sync() const { size() > kWarp ? __syncthreads() : __syncwarp(); }

  // Whether it holds for any of the threads that must take a branch together with this team.
  __device__ bool any(bool holds) const {
    return __any_sync(kAllLanes, size() > kWarp ? __syncthreads_or(holds) : holds);
  }

  // `combine` is commutative, so that all members get the same bits.
  template <class T, class Combine>
  __device__ T reduce(T value, Combine combine) const {
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance >= size()) return value;
      value = combine(value, __shfl_xor_sync(kAllLanes, value, distance));
    }
    if (size() == kWarp) return value;
    const T* warps = from_each_warp(value);
    value = combine(warps[0], warps[1]);
    return size() == kTeamBlock ? combine(value, combine(warps[2], warps[3])) : value;
  }

  template <class T>
  __device__ T sum(T value) const {
    return reduce(value, Plus{});
  }

  // The sum over the earlier members.
  template <class T>
  __device__ T sum_before(T value) const {
    T through = warp_scan(value, Plus{}, min(size(), kWarp));
    if (size() > kWarp) {
      const T* warps = from_each_warp(through);
#pragma unroll
      for (int warp = 0; warp < kWarps - 1; ++warp) through += warp < member() / kWarp ? warps[warp] : 0;
    }
    return through - value;
  }

 private:
  static constexpr int kWarps = kTeamBlock / kWarp;
  static_assert(kWarps == 4);

  // The values in the last lanes of the team's warps.
  template <class T>
  __device__ const T* from_each_warp(T value) const {
    __shared__ T values[kWarps];
    __syncthreads();
    if (lane_index() == kWarp - 1) values[threadIdx.x / kWarp] = value;
    __syncthreads();
    return values + (threadIdx.x - member()) / kWarp;
  }

  int shift_;
};

template <int kItems>
class TeamRow {
 public:
  float logits[kItems];

  // `source` must be part of a __grid_constant__. A team that is not `is_real` gets a row of -inf.
  __device__ TeamRow(RowTeam<kItems> team, const Logits& source, int64_t row, bool is_real)
      : team_(team), source_(source), count_(is_real ? int(source.n) - first() : 0) {
    const int64_t start = map_entry(source.map, row) * source.n + first();
    source.type == FloatType::kF32 ? stage<uint32_t>(start) : stage<uint16_t>(start);
    read_slots();
  }

  // Fills `logits` from the slots. A kernel that calls it again frees their registers until then.
  __device__ void read_slots() {
    if (source_.type == FloatType::kF16) {
#pragma unroll
      for (int i = 0; i < kItems; ++i) logits[i] = widen_logit<FloatType::kF16>(own_slot(i));
    } else {
      const uint32_t shift = source_.type == FloatType::kBF16 ? 16 : 0;
#pragma unroll
      for (int i = 0; i < kItems; ++i) logits[i] = __uint_as_float(own_slot(i) << shift);
    }
  }

  // The position of this thread's first item.
  __device__ int first() const { return team_.member() * kItems; }

  // A slot is a word of shared memory for each item. At first it holds the logit's bits.
  __device__ uint32_t& own_slot(int item) const { return slots()[threadIdx.x * kPitch + item]; }
  __device__ uint32_t& slot(uint32_t position) const { return slot_of(team_.in_block(), position); }
  __device__ uint32_t& slot_of(int team_in_block, uint32_t position) const {
    return slots()[team_in_block * team_.size() * kPitch + position + position / kItems];
  }

  // The largest logit, or NaN if there is one.
  __device__ float max() const {
    float best = logits[0];
#pragma unroll
    for (const float logit : logits) best = max_or_nan(best, logit);
    return team_.reduce(best, [](float a, float b) { return max_or_nan(a, b); });
  }

  __device__ Softmax softmax(float temperature) const {
    const float best = max();
    const Weights weigh(Temperature(temperature), best);
    float weights = 0, moment = 0;
#pragma unroll
    for (const float logit : logits) {
      const float exponent = weigh.bounded_exponent(logit), weight = exp2_weight(exponent);
      weights += weight;
      moment = fmaf(weight, exponent, moment);
    }
    return {{best, team_.sum(weights), team_.sum(moment)}, temperature};
  }

  // Writes the slots to a row of `result`, which has the shape and type of the logits.
  __device__ void store(void* result, int64_t row) const {
    const int64_t start = row * source_.n + first();
    source_.type == FloatType::kF32 ? unstage<uint32_t>(result, start) : unstage<uint16_t>(result, start);
  }

 private:
  static constexpr int kPitch = kItems + 1;  // odd, so that the threads' items lie in different banks

  __device__ static uint32_t* slots() {
    __shared__ uint32_t words[kTeamBlock * kPitch];
    return words;
  }

  // Where each thread's run begins, and how many logits it is from there to the row's end.
  __device__ static longlong2* shared_runs() {
    __shared__ longlong2 runs[kTeamBlock];
    return runs;
  }

  // A warp moves its threads' runs in kItems steps, in which neighbouring lanes take neighbouring items. This
  // calls move(step, address, is_in_row, slot) for the items that fall to this lane.
  template <class Bits, class Move>
  __device__ void for_each_move(const Bits* own_run, Move move) const {
    constexpr int kPeriod = kItems / std::gcd(kItems, kWarp);  // in steps, after which the pattern repeats
    constexpr int kPeriodThreads = kPeriod * kWarp / kItems;
    longlong2* runs = shared_runs();
    runs[threadIdx.x] = {reinterpret_cast<intptr_t>(own_run), count_};
    __syncwarp();
#pragma unroll
    for (int phase = 0; phase < kPeriod; ++phase) {
      const uint32_t index = phase * kWarp + lane_index();
      const int thread = threadIdx.x - lane_index() + index / kItems, item = index % kItems;
      const longlong2* first_run = runs + thread;
      uint32_t* first_slot = slots() + thread * kPitch + item;
#pragma unroll
      for (int i = 0; i < kItems / kPeriod; ++i) {
        const longlong2 run = first_run[i * kPeriodThreads];
        move(i * kPeriod + phase, reinterpret_cast<Bits*>(run.x) + item, item < int(run.y),
             first_slot + i * kPeriodThreads * kPitch);
      }
    }
  }

  // In C++, the compiler would put the arithmetic of each address under its condition, at twice the cost.
  template <class Bits>
  __device__ void stage(int64_t start) const {
    uint32_t bits[kItems], *targets[kItems];
    const auto load = [&](int step, const Bits* from, bool is_in_row, uint32_t* slot) {
      bits[step] = minus_infinity_bits(source_.type), targets[step] = slot;
      if constexpr (sizeof(Bits) == 4) {
        asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u32 %0, [%1];}"
            : "+r"(bits[step])
            : "l"(from), "r"(uint32_t{is_in_row}));
      } else {
        asm("{.reg .pred p; setp.ne.u32 p, %2, 0; @p ld.global.nc.u16 %0, [%1];}"
            : "+r"(bits[step])
            : "l"(from), "r"(uint32_t{is_in_row}));
      }
    };
    for_each_move(reinterpret_cast<const Bits*>(source_.data) + start, load);
#pragma unroll
    for (int step = 0; step < kItems; ++step) *targets[step] = bits[step];
    __syncwarp();
  }

  template <class Bits>
  __device__ void unstage(void* result, int64_t start) const {
    for_each_move(static_cast<Bits*>(result) + start, [](int, Bits* to, bool is_in_row, uint32_t* slot) {
      if constexpr (sizeof(Bits) == 4) {
        asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u32 [%1], %0;}" ::"r"(*slot), "l"(to),
                     "r"(uint32_t{is_in_row}));
      } else {
        asm volatile("{.reg .pred p; setp.ne.u32 p, %2, 0; @p st.global.u16 [%1], %0;}" ::"r"(*slot), "l"(to),
                     "r"(uint32_t{is_in_row}));
      }
    });
  }

  RowTeam<kItems> team_;
  const Logits& source_;
  int count_;
};

}  // namespace gatherops
