// Rows of middle length: one block runs all passes of a row's radix select. As soon as the candidates fit, a
// pass keeps them in shared memory, and the later ones read only those. The last few are ranked by comparing
// all pairs. So the row is mostly read twice, the second time from a cache.
#include <bit>

#include "base/cuda/prefetch.cuh"
#include "ops/select/cuda/passes.cuh"

namespace gatherops::selecting {
namespace {

constexpr int kLeastThreads = 64, kMostThreads = 512;
constexpr int kFewCandidates = kLeastThreads;
constexpr int kMaxListBytes = 28 << 10;

// Gives each rank a range of one key, from all candidates in `keys`. It ends with a barrier.
template <class Key>
__device__ __forceinline__ void rank_few(const Key* keys, Ranges<KeyWord<Key>>& ranges, int count) {
  if (threadIdx.x < ranges.candidates) {
    const Key key = keys[threadIdx.x];
    uint32_t below = 0, place = 0;
    for (uint32_t other = 0; other < ranges.candidates; ++other) {
      below += keys[other] < key;
      place += keys[other] == key && other < threadIdx.x;
    }
    for (int i = 0; i < count; ++i) {
      if (ranges.places[i] == below + place)
        ranges.owners[i] = i, ranges.lows[i] = key, ranges.firsts[i] = below;
    }
  }
  __syncthreads();
}

template <class Key>
__global__ void __launch_bounds__(kMostThreads, resident_blocks(kMostThreads, sizeof(Key) == 8 ? 1 : 2))
    select_in_block(const __grid_constant__ Select p, KeyCodec<Key> codec, Divisor<uint64_t> inner,
                    uint32_t capacity) {
  extern __shared__ __align__(16) std::byte shared[];
  __shared__ Ranges<KeyWord<Key>> ranges;
  __shared__ Key few[kFewCandidates];
  __shared__ uint32_t num_kept, num_few;
  uint32_t* histogram = reinterpret_cast<uint32_t*>(shared);
  Key* kept = reinterpret_cast<Key*>(shared + histogram_bytes(blockDim.x));

  const SelectRow<Key> row = row_of<Key>(p, inner, blockIdx.x);
  const Source<Key> whole{&row[0], p.inner, uint32_t(p.n), false};
  if (p.inner == 1) prefetch_l2(whole.data, min(whole.n, blockDim.x * kItems * 2));
  start_ranges(ranges, p, row);
  clear_histogram(histogram);
  if (threadIdx.x == 0) num_kept = num_few = 0;
  __syncthreads();

  Source<Key> source = whole;
  do {
    const uint32_t candidates = ranges.candidates;
    const bool are_few = candidates <= kFewCandidates;
    const bool keeps = ranges.known_bits > 0 && !source.holds_keys && candidates <= capacity;
    count_candidates</*kStaged=*/false>(
        source, codec, ranges, histogram,
        are_few ? List<Key>{few, kFewCandidates, &num_few} : List<Key>{kept, keeps * capacity, &num_kept});
    if (are_few) {
      rank_few(few, ranges, p.count);
      break;
    }
    if (keeps) source = {kept, 1, candidates, true};
    narrow<Key>(ranges, p.count, histogram);
  } while (ranges.known_bits < 8 * sizeof(Key));
  write_results(row, codec, ranges, p.count, [&](Key key, uint32_t lanes, uint32_t skipped) {
    copy_by_key(row, whole, codec, key, lanes, skipped);
  });
}

}  // namespace

void select_by_blocks(const Select& p, Stream stream) {
  // Many rows fill the GPU with small blocks, which spend less on their histograms.
  const int per_thread = p.rows() > 2 * multiprocessors() ? 4 * kItems : kItems / 2;
  const int threads = clamp(std::bit_floor<uint64_t>(p.n / per_thread), kLeastThreads, kMostThreads);
  const int64_t capacity = std::min<int64_t>(p.n / 8 + 256, kMaxListBytes / p.type.bytes);
  with_word(p.type.bytes, [&]<class Key>(Key) {
    launch(select_in_block<Key>, {p.rows(), threads, histogram_bytes(threads) + capacity * p.type.bytes},
           stream, p, KeyCodec<Key>(p.type, false), Divisor<uint64_t>(p.inner), uint32_t(capacity));
  });
}

}  // namespace gatherops::selecting
