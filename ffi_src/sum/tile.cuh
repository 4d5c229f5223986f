// Consecutive rows, or a strip of columns of them, in shared memory.
//
// A tile is loaded in aligned vectors whatever its width, before anything is known about which rows belong
// together. So memory sees the same traffic for any counts and any alignment; only shared memory does not.
#pragma once

#include <cuda_pipeline.h>

#include <algorithm>

#include "common/divisor.h"
#include "sum/sums.cuh"

namespace gatherops::sum {

// Large problems use the largest tiles. Small ones use smaller tiles, to have about kWantedTiles of them.
constexpr int64_t kMinTileBytes = 4 << 10, kMaxTileBytes = 32 << 10, kWantedTiles = 512;

// As many of the largest tiles as fit in shared memory must also fit in registers.
constexpr int kTilesPerProcessor = 5;

// A sector, and a cache line.
constexpr int64_t kMinStripBytes = 32, kLineBytes = 128;

// Rows are also added up in groups of this many, and those groups again. Odd, to spread lanes over banks.
constexpr int kGroup = 17;

inline int64_t tile_bytes_for(int64_t problem_bytes) {
  return clamp(problem_bytes / kWantedTiles, kMinTileBytes, kMaxTileBytes);
}

// How the rows of an array are cut into strips, and laid out in shared memory.
struct Strips {
  const std::byte *begin, *end;  // of the array
  int64_t row_bytes;
  bool vectors;
  int bytes;  // of every strip but the last
  int pitch;  // equal to row_bytes modulo a vector, so that vectors are aligned on both sides of the copy
  Divisor<uint32_t> count;
  Divisor<uint32_t> row_vectors;  // the most that cover one row of a strip

  Strips(const std::byte* x, int64_t rows, int64_t row_bytes, const void* out, int64_t wanted_bytes)
      : begin(x), end(x + rows * row_bytes), row_bytes(row_bytes), vectors(are_vectors(x, out, row_bytes)) {
    const int64_t unit = wanted_bytes >= 2 * kLineBytes ? kLineBytes : kMinStripBytes;
    const int64_t most = std::max(wanted_bytes / unit * unit, unit);
    if (row_bytes <= std::max(most, wanted_bytes)) {
      bytes = pitch = row_bytes;
      row_vectors = Divisor<uint32_t>(INT32_MAX);  // the rows are one run
    } else {
      bytes = round_up(ceil_div(row_bytes, ceil_div(row_bytes, most)), unit);
      pitch = vectors ? bytes : bytes + kVectorBytes + row_bytes % kVectorBytes;
      row_vectors = Divisor<uint32_t>(bytes / kVectorBytes + !vectors);
      count = Divisor<uint32_t>(ceil_div(row_bytes, bytes));
    }
  }

  GATHEROPS_HD bool whole_rows() const { return count.value() == 1; }

  // Of shared memory, for a tile of `rows`.
  GATHEROPS_HD int tile_bytes(int rows) const {
    return round_up(rows * pitch, kVectorBytes) + 2 * kVectorBytes;
  }

  template <class Share>
  Divisor<uint32_t> lanes() const {
    return Divisor<uint32_t>(ceil_div(bytes, Share::kColumns * sizeof(typename Share::Float)));
  }
};

template <class Share>
class Tile {
 public:
  using Float = typename Share::Float;
  using Group = typename Sums<Share>::template Values<Accumulator<Float>>;

  // Of shared memory, beyond Strips::tile_bytes, for `add_up_groups`.
  static int group_bytes(const Strips& strips, int rows) {
    if (rows < 2 * kGroup) return 0;
    const int groups = rows / kGroup + rows / kGroup / kGroup;
    return round_up(groups * strips.lanes<Share>().value() * sizeof(Group), kVectorBytes);
  }

  __device__ Tile(const Strips& strips, int strip, Divisor<uint32_t> lanes, std::byte* shared)
      : strips_(strips),
        lanes_(lanes),
        offset_(int64_t{strip} * strips.bytes),
        bytes_(min(int64_t{strips.bytes}, strips.row_bytes - offset_)),
        rows_at_(shared) {}

  // Starts to load `rows` rows of the array. The whole block calls it, once; then `wait` and a barrier.
  __device__ void load(int64_t first_row, int rows) {
    const std::byte* source = strips_.begin + first_row * strips_.row_bytes + offset_;
    rows_ = rows;
    groups_ = reinterpret_cast<Group*>(rows_at_ + strips_.tile_bytes(rows));
    rows_at_ += misalignment(source);
    const int run_bytes = strips_.whole_rows() ? rows * bytes_ : bytes_;
    const int vectors =
        strips_.whole_rows() ? run_bytes / kVectorBytes + 2 : rows * strips_.row_vectors.value();
    for (int i = threadIdx.x; i < vectors; i += kThreads) {
      const int row = strips_.row_vectors.quotient(i);
      const std::byte* run = source + row * strips_.row_bytes;
      const int at = strips_.row_vectors.remainder(i) * kVectorBytes - misalignment(run);
      if (at < run_bytes) copy_vector(rows_at_ + row * strips_.pitch + at, run + at);
    }
    __pipeline_commit();
  }

  __device__ void wait() const { __pipeline_wait_prior(0); }

  // The strip's part of a row of another array of the same width.
  template <class T>
  __device__ T* part_of(T* array, int64_t row) const {
    return array + (row * strips_.row_bytes + offset_) / sizeof(Float);
  }

  // Calls visit(i, share) for every share of the strip and every i below `n`, spread over the block.
  template <class Visit>
  __device__ void for_each_share(int n, Visit visit) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < n * lanes_.value(); i += kThreads) {
      const Share share(lanes_.remainder(i), lanes_.value(), bytes_ / sizeof(Float));
      if (!share.is_empty()) visit(int(lanes_.quotient(i)), share);
    }
  }

  __device__ auto row(int i, const Share& share) const {
    return share.load(reinterpret_cast<const Float*>(rows_at_ + i * strips_.pitch));
  }

  // Whether `sum` needs `add_up_groups` first.
  __device__ static bool is_long(int rows) { return rows >= 2 * kGroup; }

  // The whole block calls it, and it ends with a barrier.
  __device__ void add_up_groups() const {
    const int groups = rows_ / kGroup;
    for_each_share(groups, [&](int i, const Share& share) {
      Sums<Share> sums;
#pragma unroll
      for (int j = 0; j < kGroup; ++j) sums.add(row(i * kGroup + j, share));
      group(i, share) = sums.values;
    });
    __syncthreads();
    if (!is_long(groups)) return;
    for_each_share(groups / kGroup, [&](int i, const Share& share) {
      Sums<Share> sums;
      add_groups(sums, i * kGroup, (i + 1) * kGroup, share);
      group(groups + i, share) = sums.values;
    });
    __syncthreads();
  }

  // The sum of the rows [begin, end). A group counts only if it lies wholly inside, so no other row can leak.
  __device__ Sums<Share> sum(int begin, int end, const Share& share) const {
    Sums<Share> sums;
    const int count = end - begin;
    if (!is_long(count)) {
      // Neighbours with the same even count would meet in one bank, so they take their rows in different
      // orders.
      const int order = Share::kColumns == 1 ? threadIdx.x % kWarp * (count & -count) / kWarp : 0;
      sums.template add_each<kInFlight>(count, [&](int i) { return row(begin + (i ^ order), share); });
      return sums;
    }
    const int first = (begin + kGroup - 1) / kGroup, last = end / kGroup;
    const int before = first * kGroup - begin, after = end - last * kGroup;
    sums.template add_each<kInFlight>(before + after, [&](int i) {
      return row(i < before ? first * kGroup - 1 - i : last * kGroup + i - before, share);
    });
    const bool nested = is_long(last - first);
    const int outer_first = (first + kGroup - 1) / kGroup, outer_last = last / kGroup;
    add_groups(sums, first, nested ? outer_first * kGroup : last, share);
    if (nested) {
      add_groups(sums, rows_ / kGroup + outer_first, rows_ / kGroup + outer_last, share);
      add_groups(sums, outer_last * kGroup, last, share);
    }
    return sums;
  }

 private:
  static constexpr int kInFlight = Share::kColumns == 1 ? 4 : 2;

  __device__ static int misalignment(const std::byte* address) {
    return reinterpret_cast<uintptr_t>(address) % kVectorBytes;
  }

  // The array's first and last vector may reach outside it.
  __device__ void copy_vector(std::byte* to, const std::byte* from) const {
    if (from >= strips_.begin && from + kVectorBytes <= strips_.end)
      return __pipeline_memcpy_async(to, from, kVectorBytes);
#pragma unroll 1
    for (int i = 0; i < kVectorBytes; i += sizeof(Float)) {
      if (from + i >= strips_.begin && from + i < strips_.end) {
        *reinterpret_cast<Float*>(to + i) = *reinterpret_cast<const Float*>(from + i);
      }
    }
  }

  // The groups of groups come after the groups of rows.
  __device__ Group& group(int i, const Share& share) const {
    return groups_[i * lanes_.value() + share.lane];
  }

  __device__ void add_groups(Sums<Share>& sums, int begin, int end, const Share& share) const {
    sums.template add_each<kInFlight / 2>(end - begin, [&](int i) { return group(begin + i, share); });
  }

  const Strips& strips_;
  Divisor<uint32_t> lanes_;
  int64_t offset_;  // of the strip in a row, in bytes
  int bytes_;
  int rows_ = 0;
  std::byte* rows_at_;
  Group* groups_ = nullptr;
};

}  // namespace gatherops::sum
