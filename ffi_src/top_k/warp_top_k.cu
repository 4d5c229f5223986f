// Top-k of short rows, several to a warp. Each lane sorts the keys of one piece, and the lanes of a row merge
// their lists for k steps. Keys travel without positions, which only the k winners look up afterwards.
#include <bit>

#include "top_k/pieces.cuh"

namespace gatherops::selection {
namespace {

constexpr int kThreads = 128;

// Batcher's odd-even merge sort.
template <class W>
__device__ __forceinline__ void sort_keys(W (&keys)[kPiece]) {
#pragma unroll
  for (int level = 0; level < kPieceShift; ++level) {
#pragma unroll
    for (int step = 0; step < kPieceShift; ++step) {
      const int run = 1 << level, gap = run >> step;
#pragma unroll
      for (int i = 0; i < kPiece; ++i) {
        if (step <= level && i + gap < kPiece && i / (2 * run) == (i + gap) / (2 * run) &&
            ((i & gap) != 0) == (step > 0)) {
          const W low = min(keys[i], keys[i + gap]);
          keys[i + gap] = max(keys[i], keys[i + gap]);
          keys[i] = low;
        }
      }
    }
  }
}

template <class Key>
__global__ void __launch_bounds__(kThreads) warp_top_k(Level input, int64_t rows, int k, int lane_shift,
                                                       Order<Key> order, Key* values, int32_t* indices) {
  using W = Word<Key>;
  constexpr int kPerVector = 16 / sizeof(W);
  struct alignas(16) Vector {
    W keys[kPerVector];
  };
  __shared__ Vector unsorted[kPiece / kPerVector][kThreads];
  __shared__ W sorted[kPiece + 1][kThreads];
  __shared__ uint16_t winners[kPiece * kThreads];  // [k, rows of the block]: an offset into `sorted`

  const int lanes = 1 << lane_shift, block_rows = kThreads >> lane_shift;
  const int member = threadIdx.x & (lanes - 1), local_row = threadIdx.x >> lane_shift;
  const int64_t row_index = int64_t{blockIdx.x} * block_rows + local_row;
  const Row<Key> row(input, min(row_index, rows - 1));

  W keys[kPiece];
  encode(row.load(member * kPiece, order.worst_bits), order.codec, keys);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) unsorted[i / kPerVector][threadIdx.x].keys[i % kPerVector] = keys[i];
  sort_keys(keys);
#pragma unroll
  for (int i = 0; i < kPiece; ++i) sorted[i][threadIdx.x] = keys[i];
  sorted[kPiece][threadIdx.x] = order.worst_key;

  // Of the lanes that offer the best key, the first wins. Padding comes after every element, so it never
  // does.
  const unsigned lane = threadIdx.x % kWarp, earlier_members = ((1u << member) - 1) << (lane - member);
  const W* lists = &sorted[0][0];
  W head = keys[0];
  int next = threadIdx.x;
  for (int rank = 0; rank < k; ++rank) {
    const bool offers = (head == group_min(head, lanes)) & (next < kPiece * kThreads);
    const unsigned offering = __ballot_sync(kAllLanes, offers);
    if (offers && (offering & earlier_members) == 0) {
      winners[rank * block_rows + local_row] = next;
      next += kThreads;
      head = lists[next];
    }
  }
  __syncwarp();

  if (row_index >= rows) return;
  for (int rank = member; rank < k; rank += lanes) {
    const int winner = winners[rank * block_rows + local_row], owner = winner % kThreads;
    const W key = lists[winner];
    uint32_t matches = 0;
#pragma unroll
    for (int v = 0; v < kPiece / kPerVector; ++v) {
      const Vector vector = unsorted[v][owner];
#pragma unroll
      for (int i = 0; i < kPerVector; ++i) {
        if (vector.keys[i] == key) matches |= 1u << (v * kPerVector + i);
      }
    }
    // Equal keys of one piece win in input order.
    for (int tie = winner - kThreads; tie >= 0 && lists[tie] == key; tie -= kThreads) matches &= matches - 1;
    const int position = (owner & (lanes - 1)) * kPiece + __ffs(matches) - 1;
    values[row_index * k + rank] = __ldg(row.data + position);
    indices[row_index * k + rank] = position;
  }
}

}  // namespace

void top_k_in_warps(const TopK& p, Stream stream) {
  const int lane_shift = std::bit_width(uint32_t(p.n - 1) / kPiece);
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(warp_top_k<Key>, {ceil_div(p.rows, kThreads >> lane_shift), kThreads}, stream, Level{p.x, p.n},
           p.rows, int(p.k), lane_shift, Order<Key>(p), static_cast<Key*>(p.values), p.indices);
  });
}

}  // namespace gatherops::selection
