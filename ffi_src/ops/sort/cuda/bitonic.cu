// A bitonic sorting network in registers, with a team of threads for each row. Global memory is read once and
// written once.
//
// It is chosen for rows of up to 1,024 elements, or 256 if they are bytes.
#include <bit>
#include <limits>
#include <type_traits>

#include "engines/network/cuda/network.cuh"
#include "ops/sort/cuda/kernels.h"
#include "ops/sort/cuda/row_tile.cuh"

namespace gatherops::sorting {
namespace {

static_assert(kMinNetworkItems == SortTiling::kOrderGroup);
constexpr int kTileThreads = 128;  // unless a team or a strip needs more
constexpr int kMaxThreads = 512;
constexpr int kPositionBits = std::bit_width(kMaxNetworkRow - 1u);
constexpr uint32_t kPositionMask = (1u << kPositionBits) - 1;

constexpr int kLowBits = std::numeric_limits<double>::digits - kPositionBits;  // of a key, that fit a word
constexpr uint64_t kLowMask = (uint64_t{1} << kLowBits) - 1;

template <class Key>
using WordOf = std::conditional_t<sizeof(Key) <= 2, uint32_t, Word53>;

// A word is (key, position). An 8-byte key takes two rounds, its low bits first. The words of the second
// are (high bits, rank after the first, position). Padding has the largest key and the last positions.
// Shared memory holds the elements and, from `work_offset`, first the exchange and then the order.
template <class Key, int kItems>
__global__ void __launch_bounds__(kMaxThreads)
    network_sort_kernel(const __grid_constant__ SortTiling tiling, KeyCodec<Key> codec, int team_bits,
                        int work_offset) {
  using Word = WordOf<Key>;
  constexpr int kRounds = sizeof(Key) == 8 ? 2 : 1;
  extern __shared__ __align__(16) std::byte shared[];
  const SortTile<Key> tile(tiling, shared);
  tile.load();

  const int team = 1 << team_bits, row = threadIdx.x >> team_bits, member = threadIdx.x & (team - 1);
  const bool has_row = row < tile.rows();
  const Key* elements = tile.elements(has_row ? row : 0);
  const uint32_t last = tile.n() - 1;
  const auto key_at = [&](uint32_t position) {
    const Key key = codec.encode(elements[min(position, last)]);
    return position <= last ? key : Key(~Key{0});
  };

  // Any thread may start with any position. Teams that share a warp start at different ones, and so in
  // different banks.
  Word words[kItems];
  const uint32_t capacity = kItems << team_bits;
  uint32_t position = ((threadIdx.x % kWarp >> team_bits) % kItems << team_bits) + member;
#pragma unroll
  for (Word& word : words) {
    word = Word((key_at(position) & kLowMask) << kPositionBits | position);
    position = min(position + team, position + team - capacity);
  }
#pragma unroll 1
  for (int round = 1;; ++round) {
    if constexpr (kItems <= kMaxItemsAcrossWarps) {
      sort_network(words, team, reinterpret_cast<Word*>(shared + work_offset));
    } else {
      sort_in_warp(words, team);
    }
    if (round == kRounds) break;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t position = uint32_t(words[i]) & kPositionMask, rank = member * kItems + i;
      const uint64_t high = uint64_t{key_at(position)} >> kLowBits;
      words[i] = Word(high << (2 * kPositionBits) | (rank << kPositionBits | position));
    }
  }

  uint16_t* order = reinterpret_cast<uint16_t*>(shared + work_offset);
  if (has_row) {
    uint2* groups = reinterpret_cast<uint2*>(order + row * tiling.order_pitch + member * kItems);
    const auto pair = [&](int i) {
      return __byte_perm(uint32_t(words[i]), uint32_t(words[i + 1]), 0x5410) & kPositionMask * 0x10001;
    };
#pragma unroll
    for (int i = 0; i < kItems; i += 4) groups[i / 4] = {pair(i), pair(i + 2)};
  }
  __syncthreads();
  tile.store(order);
}

template <class Key, int kItems>
void launch_network(const Sort& p, Stream stream) {
  const int team = std::bit_ceil<uint32_t>(ceil_div(p.n, kItems));
  const int exchange_bytes = team > kWarp ? kItems * sizeof(WordOf<Key>) : 0;  // for each thread
  const int min_rows = std::max(kTileThreads / team, 1);
  for (int rows = rows_per_tile(p, multiprocessors(), min_rows, kMaxThreads / team);; rows /= 2) {
    const SortTiling tiling(p, rows, team * kItems);
    const int threads = round_up(tiling.rows() * team, kWarp);
    const int work_offset = tiling.element_bytes(sizeof(Key));
    const int bytes = work_offset + std::max(tiling.order_bytes(), threads * exchange_bytes);
    if (rows > 1 && bytes > max_shared_bytes()) continue;
    return launch(network_sort_kernel<Key, kItems>, {tiling.tiles(), threads, bytes}, stream, tiling,
                  KeyCodec<Key>(p.type, p.descending), std::countr_zero<uint32_t>(team), work_offset);
  }
}

}  // namespace

void sort_by_network(const Sort& p, Stream stream) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    with_items<4, 8, 12, 16, 20, 24, kMaxNetworkItems>(
        network_items(p, multiprocessors()), [&](auto items) { launch_network<Key, items>(p, stream); });
  });
}

}  // namespace gatherops::sorting
