// ScatterSum for narrow slices, by integer atomics in shared memory. Integers give the same sum in any order,
// and fixed_point.h turns the floats into integers.
//
// A block takes a range of one entry's result, and has a word of shared memory for each float in it. Its
// threads hold all of the entry's updates in registers. In three rounds of atomics they find the largest
// magnitude at each word, the sum of the high digits, and that of the low digits. The block writes its range
// as zeros, and then stores the sums over them.
#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "engines/sum/cuda/sums.cuh"
#include "ops/gather/cuda/fixed_point.h"
#include "ops/gather/cuda/scatter_sum.h"
#include "ops/gather/cuda/zeros.cuh"

namespace gatherops::sum {
namespace {

constexpr int kMaxThreads = 1024, kItems = FixedPoint::kMaxTerms / kMaxThreads;
// The words of a range. The longest range fits the shared memory of every GPU.
constexpr int kMinWords = 1024, kMaxWords = 15 << 10;
constexpr uint32_t kOutside = UINT32_MAX;

struct Ranges {
  Divisor<uint32_t> count;  // in an entry
  Divisor<uint32_t> width;
  uint32_t words;
};

// Applies an atomic to table[word]. The lanes that have the same word as lane 0 reduce their values first, so
// that a run of equal ids takes one atomic.
template <class Reduce, class Atomic>
__device__ __forceinline__ void combine(uint32_t* table, uint32_t word, uint32_t value, Reduce reduce,
                                        Atomic atomic) {
  const bool follows = word == __shfl_sync(kAllLanes, word, 0);
  const uint32_t together = reduce(follows ? value : 0);
  if (word != kOutside && (!follows || lane_index() == 0)) atomic(table + word, follows ? together : value);
}

template <class Float, int kCount>
__global__ void __launch_bounds__(kMaxThreads)
    sum_atomically(const __grid_constant__ ScatterSum p, Ranges ranges) {
  extern __shared__ __align__(kVectorBytes) uint32_t table[];
  const Picks& picks = p.picks;
  const int64_t entry = ranges.count.quotient(blockIdx.x), floats = picks.limit * p.width;
  const int64_t first = int64_t{ranges.count.remainder(blockIdx.x)} * ranges.words;
  const uint32_t size = min(floats - first, int64_t{ranges.words}), terms = picks.count * p.width;
  const int64_t first_id = map_entry(picks.map, entry) * picks.count;
  const Float* updates =
      reinterpret_cast<const Float*>(p.updates.data) + map_entry(p.updates.map, entry) * terms;
  Float* out = reinterpret_cast<Float*>(p.out) + entry * floats + first;
  const auto each = [](auto f) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) f(i);
  };
  const auto term_of = [&](int i) { return i * blockDim.x + threadIdx.x; };

  Float loaded[kCount];
  int64_t ids[kCount];
  const auto load = [&](auto id_at) {
    each([&](int i) {
      const uint32_t term = min(term_of(i), terms - 1);
      ids[i] = id_at(first_id + ranges.width.quotient(term));
      loaded[i] = updates[term];
    });
  };
  if (picks.ids.is_int32()) {
    load([&](int64_t i) { return static_cast<const int32_t*>(picks.ids.data)[i]; });
  } else {
    load([&](int64_t i) { return picks.ids[i]; });
  }
  store_zeros(reinterpret_cast<std::byte*>(table), round_up(size * sizeof(uint32_t), kVectorBytes));
  store_zeros(reinterpret_cast<std::byte*>(out), size * sizeof(Float));
  uint32_t words[kCount];
  each([&](int i) {
    const uint64_t word = picks.resolve(ids[i]) * p.width + ranges.width.remainder(term_of(i)) - first;
    words[i] = term_of(i) < terms && word < size ? word : kOutside;
  });

  // The table is not cleared between the rounds. So a sum of digits is the difference, modulo 2^32, between a
  // word before and after its round.
  uint32_t largest[kCount], with_high[kCount], with_low[kCount];
  const auto step = [&](auto value_of, auto reduce, auto atomic, uint32_t* results) {
    __syncthreads();
    each([&](int i) { combine(table, words[i], value_of(i), reduce, atomic); });
    __syncthreads();
    each([&](int i) { results[i] = words[i] != kOutside ? table[words[i]] : 0; });
  };
  const auto add = [&](auto value_of, uint32_t* results) {
    step(
        value_of, [](uint32_t x) { return warp_sum(x); }, [](uint32_t* to, uint32_t x) { atomicAdd(to, x); },
        results);
  };
  step([&](int i) { return FixedPoint::magnitude(loaded[i]); }, [](uint32_t x) { return warp_max(x); },
       [](uint32_t* to, uint32_t x) { atomicMax(to, x); }, largest);
  FixedPoint::Digits digits[kCount];
  each([&](int i) { digits[i] = FixedPoint(largest[i]).digits(loaded[i]); });
  add([&](int i) { return digits[i].high; }, with_high);
  add([&](int i) { return digits[i].low; }, with_low);
  each([&](int i) {
    const FixedPoint::Digits sums{int32_t(with_high[i] - largest[i]), int32_t(with_low[i] - with_high[i])};
    if (words[i] != kOutside) out[words[i]] = Float(FixedPoint(largest[i]).value(sums));
  });
}

}  // namespace

bool try_scatter_by_atomics(const ScatterSum& p, Stream stream) {
  const int64_t terms = p.picks.count * p.width, floats = p.picks.limit * p.width;
  const bool suits =
      p.type != FloatType::kF64 && atomics_pay(p.picks.count, p.width) && terms <= FixedPoint::kMaxTerms;
  if (!take_path("scatter_sum.atomics", suits)) return false;
  const int64_t wanted = std::min<int64_t>(multiprocessors() / p.batch, floats / kMinWords);
  const int64_t words = round_up(ceil_div(floats, std::max(wanted, ceil_div(floats, kMaxWords))), kWarp);
  const Ranges ranges{Divisor<uint32_t>(ceil_div(floats, words)), Divisor<uint32_t>(p.width),
                      uint32_t(words)};
  with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    if constexpr (sizeof(Float) <= sizeof(float)) {
      const int items = terms <= FixedPoint::kMaxTerms / 2 ? kItems / 2 : kItems;
      const Grid grid{p.batch * ranges.count.value(), int(round_up(ceil_div(terms, items), kWarp)),
                      words * int(sizeof(uint32_t))};
      launch(items == kItems ? sum_atomically<Float, kItems> : sum_atomically<Float, kItems / 2>, grid,
             stream, p, ranges);
    }
  });
  return true;
}

}  // namespace gatherops::sum
