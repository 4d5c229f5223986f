// Sampling by selection: a thread takes a row, and finds the best logit of each chunk. Those bound the cut,
// so that only the chunks that may hold a kept token are read again. Histograms narrow the candidates from
// them down to a few, which a quickselect settles.
//
// It reads a row once from memory, and up to three more times from the cache.
#pragma once

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "base/cpu/vectors.h"
#include "engines/logits/cpu/row.h"
#include "ops/sample/cpu/bisection.h"
#include "ops/sample/filters.h"

namespace gatherops::sampling {

constexpr int64_t kChunk = 64;
constexpr int kLanes = 8;  // partial sums of a chunk, whatever the width of the processor's vectors
constexpr int kBins = 1024;
constexpr int64_t kCostPerLogit = 16;  // in bytes copied

struct Candidate {
  Rank rank;
  double measure;  // its weight, or 1 where tokens are counted

  float logit() const { return logit_at(depth_in(rank)); }
};

using Candidates = std::vector<Candidate>;

inline double total_of(Candidates::const_iterator begin, Candidates::const_iterator end) {
  return std::accumulate(begin, end, 0.0, [](double sum, const Candidate& c) { return sum + c.measure; });
}

// Keeps the one bin of logits in which the running sum reaches `goal`, and takes the bins before it off that.
inline void keep_crossing_bin(Candidates& candidates, double& goal) {
  uint32_t top = UINT32_MAX, bottom = 0;
  for (const Candidate& c : candidates) {
    top = std::min(top, depth_in(c.rank));
    bottom = std::max(bottom, depth_in(c.rank));
  }
  const double high = logit_at(top), range = high - logit_at(bottom);
  if (!(range > 0 && range < kInfinity)) return;
  const auto bin_of = [&, scale = (kBins - 1) / range](const Candidate& c) {
    return static_cast<int>((high - c.logit()) * scale);
  };
  std::array<double, kBins> sums{};
  for (const Candidate& c : candidates) sums[bin_of(c)] += c.measure;
  int bin = 0;
  for (const int last = bin_of({rank_at(bottom)}); bin < last && sums[bin] < goal; ++bin) goal -= sums[bin];
  std::erase_if(candidates, [&](const Candidate& c) { return bin_of(c) != bin; });
}

// The cut after the first candidate at which the running sum reaches `goal`, or else after the last.
inline Rank select(Candidates& candidates, double goal) {
  if (candidates.size() > kBins / 4) keep_crossing_bin(candidates, goal);
  const auto by_rank = [](const Candidate& a, const Candidate& b) { return a.rank < b.rank; };
  const bool is_sorted = std::is_sorted(candidates.begin(), candidates.end(), by_rank);  // as ties are
  auto begin = candidates.begin(), end = candidates.end();
  while (end - begin > 1) {
    const auto middle = begin + (end - begin) / 2;
    if (!is_sorted) std::nth_element(begin, middle, end, by_rank);
    if (const double front = total_of(begin, middle); front >= goal) {
      end = middle;
    } else {
      goal -= front;
      begin = middle;
    }
  }
  return begin->rank + 1;
}

using ChunkWeights = std::array<float, kChunk>;

inline float sum_of(const ChunkWeights& weights) {
  std::array<float, kLanes> lanes{};
  for (int i = 0; i < kChunk; i += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane) lanes[lane] += weights[i + lane];
  }
  return std::accumulate(lanes.begin(), lanes.end(), 0.0f);
}

// The token that the bits draw. `sums` are the running sums of weigh(chunk), and the last is positive.
template <class Weigh>
int64_t draw_from(const std::vector<double>& sums, uint32_t bits, Weigh weigh) {
  const double goal = (bits + 0.5) * 0x1p-32 * sums.back();
  const int64_t chunk = std::upper_bound(sums.begin(), sums.end(), goal) - sums.begin();
  const ChunkWeights weights = weigh(chunk);
  // Added one by one, the weights may stay just below the goal. Then the last that has any is drawn.
  double sum = chunk > 0 ? sums[chunk - 1] : 0;
  int64_t token = 0;
  for (int i = 0; i < kChunk && sum <= goal; sum += weights[i++]) {
    if (weights[i] > 0) token = chunk * kChunk + i;
  }
  return token;
}

// One thread's rows, one after the other. The functions that take a row need it to be the last that was read,
// and not to be void.
template <FloatType kType>
class Sampler {
 public:
  using Stored = typename LogitRow<kType>::Stored;

  struct Row {
    LogitRow<kType> logits;
    Filters filters;
    float max;
    Weights weights;
  };

  explicit Sampler(int64_t n) : n_(n), chunks_(ceil_div(n_, kChunk)), bests_(chunks_), sums_(chunks_) {}

  Row read(LogitRow<kType> logits, const Filters& filters) {
    const float max = find_bests(logits);
    return {logits, filters, max, {filters.temperature, max}};
  }

  bool may_keep(int64_t chunk, Rank cut) const { return rank_of(bests_[chunk], chunk * kChunk) < cut; }

  // The weights of a chunk, with zeros for what is dropped or lies beyond the row.
  ChunkWeights weigh(const Row& x, int64_t chunk, Rank cut) const {
    ChunkWeights weights;
    const int count = length(chunk);
    const int64_t first = chunk * kChunk;
    for (int i = 0; i < count; ++i) {
      const float logit = x.logits[first + i];
      weights[i] = pick(is_kept(logit, uint32_t(first) + i, cut), x.weights(logit), 0);
    }
    if (count < kChunk) std::fill(weights.begin() + count, weights.end(), 0);
    return weights;
  }

  // Leaves the running sums of the chunks' kept weights in `sums_`, and returns the last.
  double add_up(const Row& x, Rank cut) {
    return vectorized([=, this] {
      double total = 0;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        if (may_keep(chunk, cut)) total += sum_of(weigh(x, chunk, cut));
        sums_[chunk] = total;
      }
      return total;
    });
  }

  Rank find_cut(const Row& x) {
    const Filters& f = x.filters;
    const Rank min_p_cut = f.min_p_cut(x.max);
    if (take_path("cpu.sample.bisection", (f.top_k || f.has_top_p()) && suits_bisection(n_, f.top_k)))
      return std::min(bisection_(x.logits, f, x.max), min_p_cut);
    Rank cut = f.has_top_p() ? kNoCut : min_p_cut;  // top_p is a share of what top_k alone keeps
    if (f.top_k) cut = cut_at(x, f.top_k, cut, [](float) { return 1.0; });
    if (!f.has_top_p()) return cut;
    const double total = add_up(x, cut);
    // The tokens lighter than (1 - top_p) times the mean weigh less together than top_p drops, so they all
    // go.
    const float gap = (0.01 - std::log2((1 - f.top_p) * total / n_)) / x.weights.scale;
    cut = std::min({cut, min_p_cut, cut_beyond(gap, x.max, f.temperature)});
    return cut_at(x, f.top_p * total, cut, [&](float logit) { return double{x.weights(logit)}; });
  }

  void filter(const Row& x, Rank cut, Stored* out) const {
    vectorized([=, this] {
      using Bits = LogitBits<kType>;
      constexpr Bits kDropped = kMinusInfinityBits<kType>;
      for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
        const int64_t first = chunk * kChunk;
        const int count = length(chunk);
        if (!may_keep(chunk, cut)) {
          std::fill_n(out + first, count, std::bit_cast<Stored>(kDropped));
          continue;
        }
        for (int i = 0; i < count; ++i) {
          const Bits bits = std::bit_cast<Bits>(x.logits.data[first + i]);
          const bool stays = is_kept(x.logits[first + i], uint32_t(first) + i, cut);
          out[first + i] = std::bit_cast<Stored>(stays ? bits : kDropped);
        }
      }
    });
  }

  // It follows `add_up` for the same cut.
  int64_t draw(const Row& x, Rank cut, uint32_t bits) const {
    return draw_from(sums_, bits, [&](int64_t chunk) { return weigh(x, chunk, cut); });
  }

 private:
  // Whether the token stays. Compilers vectorise this, unlike a comparison of ranks.
  static bool is_kept(float logit, uint32_t position, Rank cut) {
    return depth_of(logit) < depth_in(cut) + (position < position_in(cut));
  }

  int64_t length(int64_t chunk) const { return std::min(kChunk, n_ - chunk * kChunk); }

  // Returns the row's maximum.
  float find_bests(LogitRow<kType> logits) {
    vectorized([=, this, bests = bests_.data()] {
      for (int64_t c = 0; c < n_ / kChunk; ++c) bests[c] = logits.max(c * kChunk, c * kChunk + kChunk);
      if (n_ % kChunk) bests[chunks_ - 1] = logits.max(n_ - n_ % kChunk, n_);
    });
    uint32_t top = UINT32_MAX;
    for (float best : bests_) {
      if (std::isnan(best)) return kNaN;
      top = std::min(top, depth_of(best));
    }
    return logit_at(top);
  }

  // The cut at which the running sum of `measure(logit)` reaches `goal`, or `limit` if that comes first.
  template <class Measure>
  Rank cut_at(const Row& x, double goal, Rank limit, Measure measure) {
    // If the chunks' bests alone reach the goal, then all tokens do so no later.
    candidates_.clear();
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (may_keep(chunk, limit)) {
        candidates_.push_back({rank_of(bests_[chunk], chunk * kChunk + kChunk - 1), measure(bests_[chunk])});
      }
    }
    if (total_of(candidates_.begin(), candidates_.end()) >= goal) {
      limit = std::min(limit, select(candidates_, goal));
    }

    candidates_.clear();
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      if (!may_keep(chunk, limit)) continue;
      std::array<Rank, kChunk> ranks;
      int count = 0;
      for (int64_t i = chunk * kChunk, end = i + length(chunk); i < end; ++i) {
        ranks[count] = rank_of(x.logits[i], i);
        count += ranks[count] < limit;
      }
      candidates_.resize(candidates_.size() + count);
      Candidate* added = candidates_.data() + candidates_.size() - count;
      for (int i = 0; i < count; ++i) added[i] = {ranks[i], measure(logit_at(depth_in(ranks[i])))};
    }
    return select(candidates_, goal);
  }

  const int64_t n_, chunks_;
  std::vector<float> bests_;
  std::vector<double> sums_;
  Candidates candidates_;
  Bisection bisection_;
};

}  // namespace gatherops::sampling
