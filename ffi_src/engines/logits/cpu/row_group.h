// Short rows side by side, so that each lane of a vector works on a row of its own.
//
// Every loop over the lanes is free of branches. The kernels call all this inside `vectorized`.
#pragma once

#include <array>

#include "base/cpu/thread_pool.h"
#include "base/cpu/vectors.h"
#include "engines/logits/cpu/softmax.h"
#include "engines/logits/plan.h"

namespace gatherops {

constexpr int kGroupRows = 32;

template <class T>
struct alignas(32) Lanes : std::array<T, kGroupRows> {};

template <class F>
void for_each_lane(F f) {
#pragma GCC unroll 4
  for (int lane = 0; lane < kGroupRows; ++lane) f(lane);
}

// Adjacent rows of a batch, one for each lane. The lanes from `count` on repeat the last of them.
struct GroupRows {
  int64_t first;
  int count;
  int64_t parts;  // the entries that an option has for each row, of which the first counts

  int64_t row(int lane) const { return first + std::min(lane, count - 1); }

  template <class T>
  Lanes<T> read(const PerRow<T>& option) const {
    Lanes<T> values;
    if (option.map.is_identity() && parts == 1 && count == kGroupRows) {
      std::copy_n(option.data + first, kGroupRows, values.begin());
    } else if (option.is_single) {
      values.fill(*option.data);
    } else {
      read_each(option, values);
    }
    return values;
  }

 private:
  template <class T>
  [[gnu::noinline]] void read_each(const PerRow<T>& option, Lanes<T>& values) const {
    for (int l = 0; l < kGroupRows; ++l) values[l] = option[row(l) * parts];
  }
};

// A token of each row, by its key and its position.
struct LaneTokens {
  Lanes<int32_t> keys, positions;

  // Whether another token of the lane's row comes after this one.
  bool precedes(int lane, int32_t key, int32_t position) const {
    return key < keys[lane] + (position > positions[lane]);
  }
};

class RowGroup : public GroupRows {
 public:
  static constexpr auto key_of = LogitRow<FloatType::kF32>::key_of;

  const int n;
  Lanes<uint32_t> bits[kMaxGroupedRow];
  Lanes<float> logits[kMaxGroupedRow];
  Lanes<int32_t> keys[kMaxGroupedRow];
  Lanes<float> max;  // NaN if a logit is

  RowGroup(const Logits& source, GroupRows rows) : GroupRows(rows), n(source.n) {
    with_logit_type(source.type, [&](auto type) { load<type()>(source); });
    Lanes<int32_t> best = keys[0];
    for (int i = 1; i < n; ++i) for_each_lane([&](int l) { best[l] = std::max(best[l], keys[i][l]); });
    for_each_lane([&](int l) { max[l] = logit_of(best[l]); });
  }

  static float logit_of(int32_t key) { return std::bit_cast<float>(key < 0 ? -key | INT32_MIN : key); }

  void set_weights(int lane, const Weights& weights) {
    factors_[lane] = weights.factor, scaled_maxima_[lane] = weights.scaled_max, scales_[lane] = weights.scale;
  }

  Weights weights(int lane) const {
    Weights weights;
    weights.factor = factors_[lane], weights.scaled_max = scaled_maxima_[lane], weights.scale = scales_[lane];
    return weights;
  }

  // Lists the best `k` tokens of each row, in order.
  void list_best(int k, LaneTokens* best) const {
    LaneTokens last;
    last.keys.fill(INT32_MAX), last.positions.fill(n);
    for (int place = 0; place < k; ++place) {
      LaneTokens next{};
      next.keys.fill(INT32_MIN);
      for (int i = 0; i < n; ++i) {
        for_each_lane([&](int l) {
          const int32_t key = keys[i][l], is_next = -int32_t(last.precedes(l, key, i) & (key > next.keys[l]));
          next.keys[l] ^= (next.keys[l] ^ key) & is_next;
          next.positions[l] ^= (next.positions[l] ^ i) & is_next;
        });
      }
      best[place] = last = next;
    }
  }

  // Calls visit(lane, softmax) for each row, and writes its `max` and `log_sum`. The weights are added in the
  // order of `sum_chunk`, so the bits are those of a SoftmaxFinder.
  template <class Visit>
  void find_softmaxes(const SoftmaxRows& p, Visit visit) {
    const Lanes<float> temperatures = read(p.temperature);
    for_each_lane([&](int l) { set_weights(l, {Temperature(temperatures[l]), max[l]}); });
    Lanes<float> sums[kSoftmaxLanes], moments[kSoftmaxLanes], log_sums, entropies;
    for (int sum = 0; sum < std::min(n, kSoftmaxLanes); ++sum) {
      sums[sum].fill(0), moments[sum].fill(0);
      for (int i = sum; i < n; i += kSoftmaxLanes) {
        for_each_lane([&](int l) {
          const float exponent = weights(l).bounded_exponent(logits[i][l]), weight = exp2_weight(exponent);
          sums[sum][l] += weight, moments[sum][l] += weight * exponent;
        });
      }
    }
    for (int half = kSoftmaxLanes / 2; half > 0; half /= 2) {
      for (int i = 0; i < std::min(half, n - half); ++i)
        for_each_lane([&](int l) { sums[i][l] += sums[i + half][l], moments[i][l] += moments[i + half][l]; });
    }
    for_each_lane([&](int l) {
      const Softmax softmax({max[l], sums[0][l], moments[0][l]}, temperatures[l]);
      log_sums[l] = softmax.log_sum(), entropies[l] = softmax.entropy();
    });
    for (int l = 0; l < count; ++l) {
      const Softmax softmax(max[l], log_sums[l], temperatures[l], entropies[l]);
      for (int32_t part = 0; part < p.parts; ++part) p.write(first + l, part, softmax);
      visit(l, softmax);
    }
  }

  // Writes `bits` to the group's rows of `result`, which has the shape of the logits.
  template <FloatType kType>
  void store(void* result) const {
    auto* out = static_cast<LogitBits<kType>*>(result) + first * n;
    for (int l = 0, length = n; l < count; ++l) {
      for (int i = 0; i < length; ++i) *out++ = bits[i][l];
    }
  }

 private:
  template <FloatType kType>
  void load(const Logits& source) {
    using Row = LogitRow<kType>;
    constexpr int kTogether = 8;  // rows, whose addresses fit in registers
    for (int lane = 0; lane < kGroupRows; lane += kTogether) {
      const typename Row::Stored* from[kTogether];
      for (int l = 0; l < kTogether; ++l) from[l] = Row(source, row(lane + l)).data;
      for (int i = 0; i < n; ++i) {
        for (int l = 0; l < kTogether; ++l) bits[i][lane + l] = std::bit_cast<LogitBits<kType>>(from[l][i]);
      }
    }
    for (int i = 0; i < n; ++i) {
      for_each_lane([&](int l) {
        logits[i][l] = Row::Format::widen(std::bit_cast<typename Row::Stored>(LogitBits<kType>(bits[i][l])));
        keys[i][l] = key_of(logits[i][l]);
      });
    }
  }

  Lanes<float> factors_, scaled_maxima_, scales_;
};

// Calls f(group) for all rows. Subnormals are on or off for a whole group, so a group ends where one of the
// `options` begins or ceases to need them.
template <class F>
void for_each_group(const Logits& logits, int64_t batch, int64_t parts,
                    std::initializer_list<const PerRow<float>*> options, const ThreadPool& pool, F f) {
  const auto run_group = [&](GroupRows rows) {
    Lanes<int32_t> needs{};
    for (const PerRow<float>* option : options) {
      const Lanes<float> values = rows.read(*option);
      for_each_lane([&](int l) { needs[l] |= KeepSubnormals::is_needed_for(values[l]); });
    }
    rows.count = std::find(needs.begin(), needs.begin() + rows.count, !needs[0]) - needs.begin();
    const KeepSubnormals subnormals(needs[0] != 0);
    vectorized([&] {
      RowGroup group(logits, rows);
      f(group);
    });
    return rows.count;
  };
  constexpr int64_t kRowCost = 128;
  const int64_t group_cost = kGroupRows * (kRowCost + logits.n * kWeightCost);
  pool.for_ranges(ceil_div(batch, kGroupRows), group_cost, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kGroupRows, last = std::min(end * kGroupRows, batch); first < last;)
      first += run_group({first, int(std::min<int64_t>(last - first, kGroupRows)), parts});
  });
}

template <class F>
void for_each_group(const SoftmaxRows& p, const ThreadPool& pool, F f) {
  for_each_group(p.logits, p.rows, p.parts, {&p.temperature}, pool, f);
}

}  // namespace gatherops
