// Short rows: a team of lanes sorts a row's keys in registers, without their positions, and picks the ranks.
// The row is read once. Only a result that is a NaN, or a zero in a row that has -0, makes the team read it
// again, to find the element that a stable sort would put there.
#include <bit>

#include "engines/network/cuda/network.cuh"
#include "ops/select/cuda/kernels.cuh"

namespace gatherops::selecting {
namespace {

constexpr int kThreads = 128;
constexpr int kFewWords = 8, kManyWords = 32;  // that a lane holds

// words[index], by a tree of selects, since registers have no addresses.
template <int kFirst, int kCount, class W, int kWords>
__device__ __forceinline__ W word_at(const W (&words)[kWords], uint32_t index) {
  if constexpr (kCount == 1) {
    return words[kFirst];
  } else {
    constexpr int kHalf = std::bit_ceil(unsigned{kCount}) / 2;
    const W low = word_at<kFirst, kHalf>(words, index),
            high = word_at<kFirst + kHalf, kCount - kHalf>(words, index);
    return index & kHalf ? high : low;
  }
}

template <class Key, int kWords>
__global__ void __launch_bounds__(kThreads, 4)
    select_in_teams(const __grid_constant__ Select p, KeyCodec<Key> codec, Divisor<uint64_t> inner,
                    int team_bits) {
  using W = KeyWord<Key>;
  const int team = 1 << team_bits, member = threadIdx.x & (team - 1), n = p.n;
  const uint32_t team_lanes = kAllLanes >> (kWarp - team) << (lane_index() - member);
  const int64_t own_row = (int64_t{blockIdx.x} * kThreads + threadIdx.x) >> team_bits;
  const bool has_row = own_row < p.rows();
  const SelectRow<Key> row = row_of<Key>(p, inner, has_row ? own_row : 0);
  uint32_t next_rank = row.rank(0);

  W words[kWords];
  const Key* from = &row[member];
  const int64_t step = p.inner << team_bits;
  const int own_words = (n - member + team - 1) >> team_bits;
#pragma unroll
  for (int i = 0; i < kWords; ++i, from += step) words[i] = i < own_words ? __ldg(from) : 0;
  bool has_minus_zero = false;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    has_minus_zero |= words[i] == codec.kSign;
    const W key = codec.encode(words[i]);
    words[i] = i < own_words ? key : ~W{0};
  }
  has_minus_zero = __ballot_sync(kAllLanes, has_minus_zero) & team_lanes;
  sort_in_warp(words, team);

#pragma unroll 1
  for (int wanted = 0; wanted < p.count; ++wanted) {
    const uint32_t rank = std::exchange(next_rank, row.rank(min(wanted + 1, p.count - 1)));
    const W key = __shfl_sync(kAllLanes, word_at<0, kWords>(words, rank % kWords), rank / kWords, team);
    const bool is_unsure = codec.is_shared(key) && (has_minus_zero || key != codec.encode(0));
    if (has_row && !is_unsure && member == 0) row.result(wanted) = codec.decode(key);
    if (!__any_sync(kAllLanes, is_unsure)) continue;

    int below = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) below += words[i] < key;
    for (int distance = 1; distance < team; distance *= 2)
      below += __shfl_xor_sync(kAllLanes, below, distance);
    int to_skip = rank - below;
#pragma unroll 4
    for (int first = 0; first < n; first += team) {
      const Key bits = __ldg(&row[min(first + member, n - 1)]);
      const bool is_equal = first + member < n && codec.encode(bits) == key;
      const uint32_t equal_lanes = __ballot_sync(kAllLanes, is_equal) & team_lanes;
      const bool is_next = is_equal && __popc(equal_lanes & ((1u << lane_index()) - 1)) == to_skip;
      if (has_row && is_unsure && is_next) row.result(wanted) = bits;
      to_skip -= __popc(equal_lanes);
    }
  }
}

}  // namespace

void select_by_network(const Select& p, Stream stream) {
  // More words a lane need fewer shuffles. But the lanes of a team read adjacent elements of a row, so a
  // small team reads whole sectors only if the rows lie side by side.
  const int few_up_to = p.inner > 1 ? 2 * kFewWords : 4 * kFewWords;
  with_word(p.type.bytes, [&]<class Key>(Key) {
    with_items<kFewWords, kManyWords>(p.n <= few_up_to ? kFewWords : kManyWords, [&](auto words) {
      const int team_bits = std::bit_width<uint32_t>(ceil_div(p.n, words) - 1);
      launch(select_in_teams<Key, words>, {ceil_div(p.rows() << team_bits, kThreads), kThreads}, stream, p,
             KeyCodec<Key>(p.type, false), Divisor<uint64_t>(p.inner), team_bits);
    });
  });
}

}  // namespace gatherops::selecting
