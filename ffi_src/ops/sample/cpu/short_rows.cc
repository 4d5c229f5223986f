// Sampling from short rows, each in a lane of its own. The filters list a row's best tokens one after the
// other, as far as any row of the group needs them.
//
// It is chosen by the length of the rows alone, because it rounds its sums differently from sampler.h.
#include "ops/sample/cpu/short_rows.h"

#include <cstring>

#include "engines/logits/cpu/row_group.h"
#include "ops/sample/filters.h"
#include "ops/sample/plan.h"

namespace gatherops::sampling {
namespace {

class GroupSampler {
 public:
  GroupSampler(const Sample& p, RowGroup& group) : p_(p), group_(group) {
    const Lanes<float> temperature = group.read(p.temperature), top_p = group.read(p.top_p),
                       min_p = group.read(p.min_p);
    const Lanes<int32_t> top_k = group.read(p.top_k);
    for_each_lane([&](int l) { group.set_weights(l, {Temperature(temperature[l]), group.max[l]}); });
    const auto filters_of = [&](int l) {
      return Filters(temperature[l], top_k[l], top_p[l], min_p[l], group.n);
    };
    const auto differs = [](const auto& option) {
      return std::memcmp(&option[0], &option[1], sizeof(option) - sizeof(option[0])) != 0;
    };
    const bool are_mixed = differs(temperature) || differs(top_k) || differs(top_p) || differs(min_p);
    Filters filters = filters_of(0);
    int listed = 0;
    for (int l = 0; l < kGroupRows; ++l) {
      if (are_mixed) filters = filters_of(l);
      top_k_[l] = filters.top_k ? filters.top_k : group.n;
      top_p_[l] = filters.top_p;
      min_p_depth_[l] = depth_in(filters.min_p_cut(group.max[l]));
      if (filters.top_k || filters.has_top_p()) listed = std::max(listed, top_k_[l]);
    }
    last_.keys.fill(INT32_MIN), last_.positions.fill(0);
    if (listed > 0) find_last(listed);
  }

  void filter() {
    const uint32_t dropped = minus_infinity_bits(p_.logits.type);
    for (int i = 0; i < group_.n; ++i) {
      for_each_lane([&](int l) {
        const uint32_t bits = group_.bits[i][l];
        group_.bits[i][l] = (is_kept(i, l) | is_void(group_.max[l])) ? bits : dropped;
      });
    }
    with_logit_type(p_.logits.type, [&](auto type) { group_.store<type()>(p_.filtered); });
  }

  void draw() const {
    Lanes<double> sums[kMaxCpuShortRow], total{}, goal;
    for (int i = 0; i < group_.n; ++i) {
      for_each_lane([&](int l) {
        sums[i][l] = total[l] += pick(is_kept(i, l), group_.weights(l)(group_.logits[i][l]), 0);
      });
    }
    const Lanes<uint32_t> random_bits = group_.read(p_.random_bits);
    Lanes<float> log_totals;
    for_each_lane([&](int l) {
      goal[l] = (random_bits[l] + 0.5) * 0x1p-32 * total[l];
      log_totals[l] = log_of_sum(total[l]);
    });
    Lanes<int64_t> tokens{};
    for (int i = 0; i < group_.n - 1; ++i) for_each_lane([&](int l) { tokens[l] += sums[i][l] <= goal[l]; });
    for (int l = 0; l < group_.count; ++l) {
      const float exponent = group_.weights(l).exponent(group_.logits[tokens[l]][l]);
      p_.tokens[group_.first + l] = is_void(group_.max[l]) ? -1 : tokens[l];
      p_.log_probs[group_.first + l] = is_void(group_.max[l]) ? kNaN : exponent * kLn2 - log_totals[l];
    }
  }

 private:
  bool is_kept(int i, int lane) const {
    return !last_.precedes(lane, group_.keys[i][lane], i) &
           (depth_of(group_.logits[i][lane]) < min_p_depth_[lane]);
  }

  // Finds the last token that top_k and top_p keep, for the rows in which that is among those listed.
  void find_last(int listed) {
    LaneTokens best[kMaxCpuShortRow];
    group_.list_best(listed, best);
    Lanes<double> before[kMaxCpuShortRow], total{};
    for (int place = 0; place < listed; ++place) {
      before[place] = total;
      for_each_lane([&](int l) {
        total[l] += pick(place < top_k_[l], group_.weights(l)(RowGroup::logit_of(best[place].keys[l])), 0);
      });
    }
    Lanes<int32_t> within_top_p{};
    for (int place = 0; place < listed; ++place)
      for_each_lane([&](int l) { within_top_p[l] += before[place][l] < top_p_[l] * total[l]; });
    for (int l = 0; l < kGroupRows; ++l) {
      const int kept = top_p_[l] < 1 ? within_top_p[l] : top_k_[l];
      if (kept < 1 || kept > listed) continue;
      last_.keys[l] = best[kept - 1].keys[l], last_.positions[l] = best[kept - 1].positions[l];
    }
  }

  const Sample& p_;
  RowGroup& group_;
  Lanes<int32_t> top_k_;  // the row's length if it is off
  Lanes<float> top_p_;
  Lanes<uint32_t> min_p_depth_;  // the first that is dropped
  LaneTokens last_;
};

}  // namespace

void run_short_rows(const Sample& p, const ThreadPool& pool) {
  for_each_group(p.logits, p.rows, 1, {&p.temperature, &p.min_p}, pool, [&](RowGroup& group) {
    GroupSampler sampler(p, group);
    p.filtered ? sampler.filter() : sampler.draw();
  });
}

}  // namespace gatherops::sampling
