// The sums of softmax.h on the CPU. A chunk stays in L1 between the loops over it.
#pragma once

#include <vector>

#include "base/cpu/thread_pool.h"
#include "base/cpu/vectors.h"
#include "engines/logits/cpu/row.h"
#include "engines/logits/softmax.h"

namespace gatherops {

// Working out a weight takes about as long as copying this many bytes.
constexpr int64_t kWeightCost = 12;

// Lane i adds every kSoftmaxLanes-th weight, whatever the width of the processor's vectors.
constexpr int kSoftmaxLanes = 16;

namespace detail {

constexpr int64_t kCpuChunk = 2048;

template <FloatType kType>
WeightSums sum_chunk(LogitRow<kType> row, int64_t begin, int64_t end, Temperature temperature) {
  constexpr int kLanes = kSoftmaxLanes;
  const float max = row.max(begin, end);
  const int64_t length = end - begin, padded = round_up(length, kLanes);
  float exponents[kCpuChunk], weights[kLanes] = {}, moments[kLanes] = {};
  const Weights weigh(temperature, max);
  for (int64_t i = 0; i < length; ++i) exponents[i] = weigh.bounded_exponent(row[begin + i]);
  std::fill(exponents + length, exponents + padded, 2 * kLeastExponent);
  for (int64_t i = 0; i < padded; i += kLanes) {
#pragma GCC unroll 2
    for (int lane = 0; lane < kLanes; ++lane) {
      const float weight = exp2_weight(exponents[i + lane]);
      weights[lane] += weight;
      moments[lane] += weight * exponents[i + lane];
    }
  }
  for (int half = kLanes / 2; half > 0; half /= 2) {
    for (int lane = 0; lane < half; ++lane) {
      weights[lane] += weights[lane + half];
      moments[lane] += moments[lane + half];
    }
  }
  return {max, weights[0], moments[0]};
}

inline WeightSums sum_chunks(const std::vector<WeightSums>& chunks, Temperature temperature) {
  float max = -kInfinity;
  const auto key_of = LogitRow<FloatType::kF32>::key_of;
  for (const WeightSums& chunk : chunks) max = key_of(chunk.max) > key_of(max) ? chunk.max : max;
  double weights = 0, moment = 0;
  for (const WeightSums& chunk : chunks) {
    const float exponent = Weights(temperature, max).bounded_exponent(chunk.max);
    const double factor = exp2_weight(exponent);
    weights += factor * chunk.weights;
    moment += factor * (chunk.moment + double{exponent} * chunk.weights);
  }
  return {max, float(weights), float(moment)};
}

}  // namespace detail

// Finds the softmax of one row after another.
template <FloatType kType>
class SoftmaxFinder {
 public:
  SoftmaxFinder(const SoftmaxRows& p, const ThreadPool& pool)
      : p_(p), pool_(pool.within(p.rows)), chunks_(ceil_div(p.logits.n, detail::kCpuChunk)) {}

  // Also writes the row's `max` and `log_sum`. While a chunk is in L1, it calls visit(begin, end), on any
  // thread. The caller holds a KeepSubnormals for as long as it uses the result.
  template <class Visit>
  Softmax operator()(int64_t row_index, Visit visit) {
    const LogitRow<kType> row(p_.logits, row_index);
    const float temperature = p_.temperature[p_.entry(row_index)];
    const auto sum_range = [&](int64_t first, int64_t last) {
      const KeepSubnormals subnormals(temperature);
      for (int64_t chunk = first; chunk < last; ++chunk) {
        const int64_t begin = chunk * detail::kCpuChunk, end = std::min(begin + detail::kCpuChunk, row.n);
        chunks_[chunk] =
            vectorized([=] { return detail::sum_chunk(row, begin, end, Temperature(temperature)); });
        visit(begin, end);
      }
    };
    const auto sum_row = [&] {
      if (chunks_.size() == 1) return sum_range(0, 1), chunks_[0];
      pool_.for_ranges(chunks_.size(), detail::kCpuChunk * kWeightCost, std::ref(sum_range));
      return detail::sum_chunks(chunks_, Temperature(temperature));
    };
    const Softmax softmax(sum_row(), temperature);
    for (int32_t part = 0; part < p_.parts; ++part) p_.write(row_index, part, softmax);
    return softmax;
  }

 private:
  const SoftmaxRows& p_;
  const ThreadPool& pool_;
  std::vector<WeightSums> chunks_;
};

}  // namespace gatherops
