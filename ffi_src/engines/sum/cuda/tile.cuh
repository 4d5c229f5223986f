// Range sums over the slices that a block holds in shared memory, by square-root decomposition on two levels.
//
// One thread sums a whole range, for its own columns. To bound its work, the block first sums chunks of
// slices, and chunks of those chunks. A long range uses only the chunks that lie wholly inside it. Unlike a
// difference of prefix sums, that keeps the NaNs and rounding errors of other slices out of the result.
#pragma once

#include "engines/sum/cuda/strips.cuh"

namespace gatherops::sum {

// Odd, so that neighbouring chunks begin in different banks.
constexpr int kChunk = 15;

// Whether a range of this many slices needs `sum_chunks` first. It then contains a whole chunk.
GATHEROPS_HD bool is_long(int slices) { return slices >= 2 * kChunk; }

template <class Columns>
class Tile {
 public:
  using Float = typename Columns::Float;
  using Chunk = typename Sums<Columns>::template Values<Accumulator<Float>>;

  // One lane's view of the tile.
  struct Column {
    int lane;
    Columns own;
    const std::byte* slices;
    Chunk* chunks;

    __device__ auto at(int byte) const {
      return Columns::load_padded(reinterpret_cast<const Float*>(slices + byte));
    }
  };

  static Teams teams(const Strips& strips) { return Teams(Columns::lanes(strips.columns)); }

  // The shared memory that `sum_chunks` needs beyond Strips::tile_bytes.
  static int chunk_bytes(const Strips& strips, int slices) {
    const int chunks = is_long(slices) ? slices / kChunk + slices / kChunk / kChunk : 0;
    return chunks * Columns::lanes(strips.columns) * sizeof(Chunk);
  }

  __device__ Tile(const Strips& strips, Teams teams, int strip)
      : strips_(strips),
        teams_(teams),
        first_column_(int64_t{strip} * strips.columns),
        reach_(min(int64_t{strips.columns}, strips.width - first_column_)),
        lanes_(Columns::lanes(reach_)) {}

  // Starts to load the slices from `first_slice` on, or those that are `listed` relative to it. The whole
  // block calls it, and then wait_for_async_copies.
  __device__ void load(std::byte* shared, int64_t first_slice, int slices, const int32_t* listed = nullptr) {
    using Word = std::conditional_t<Columns::kPacked, Vector, Float>;
    constexpr int kBytes = sizeof(Float);
    const int64_t offset = first_column_ * kBytes;
    const int bytes = reach_ * kBytes;
    slices_ = listed ? strips_.template load_listed<Word>(shared, first_slice, listed, slices, offset, bytes)
                     : strips_.load(shared, first_slice, slices, offset, bytes);
    chunks_ = reinterpret_cast<Chunk*>(shared + strips_.tile_bytes(slices));
    num_chunks_ = unsigned(slices) / kChunk;
  }

  __device__ int num_teams() const { return teams_.count; }
  __device__ int num_lanes() const { return lanes_; }

  // Calls visit(team, column) for each of this thread's lanes.
  template <class Visit>
  __device__ void for_each_column(Visit visit) const {
    const int team = teams_.team();
#pragma unroll 1
    for (int lane = team < teams_.count ? teams_.lane() : lanes_; lane < lanes_;
         lane += teams_.lanes.value()) {
      const Columns own(lane, reach_);
      visit(team, Column{lane, own, slices_ + own.first * sizeof(Float), chunks_ + lane});
    }
  }

  // Where a column lies in a slice of another array of the same width.
  template <class T>
  __device__ T* place_in(T* array, int64_t slice, const Column& column) const {
    return array + (slice * strips_.width + first_column_) + column.own.first;
  }

  // Stores sum_for(i, column) in slice `first_slice` + i of `out`, for every i in [begin, end).
  template <class SumFor>
  __device__ void write_slices(Float* out, int64_t first_slice, int begin, int end, SumFor sum_for) const {
    for_each_column([&](int team, const Column& column) {
      Float* to = place_in(out, first_slice + begin + team, column);
      const int64_t step = teams_.count * strips_.width;
#pragma unroll 1
      for (int i = begin + team; i < end; i += teams_.count, to += step)
        sum_for(i, column).store(to, column.own);
    });
  }

  // The whole block calls it, and it ends with a barrier.
  __device__ void sum_chunks() const {
    for_each_column([&](int team, const Column& column) {
#pragma unroll 1
      for (int i = team; i < num_chunks_; i += teams_.count) {
        Sums<Columns> sums;
#pragma unroll(Columns::kCount == 1 ? kChunk : 3)
        for (int j = 0; j < kChunk; ++j) sums.add(column.at((i * kChunk + j) * strips_.pitch));
        column.chunks[i * lanes_] = sums.values;
      }
    });
    __syncthreads();
    if (!is_long(num_chunks_)) return;
    for_each_column([&](int team, const Column& column) {
#pragma unroll 1
      for (int i = team; i < num_chunks_ / kChunk; i += teams_.count) {
        Sums<Columns> sums;
        add_chunks(sums, i * kChunk, (i + 1) * kChunk, column);
        column.chunks[(num_chunks_ + i) * lanes_] = sums.values;
      }
    });
    __syncthreads();
  }

  __device__ Sums<Columns> sum(unsigned begin, unsigned end, const Column& column) const {
    Sums<Columns> sums;
    if (!is_long(end - begin)) {
      add_slices(sums, begin, end - begin, 1, column);
      return sums;
    }

    // Both ends are summed from a chunk's border outwards, which keeps neighbours in different banks.
    const unsigned first = (begin + kChunk - 1) / kChunk, last = end / kChunk;
    add_slices(sums, first * kChunk - 1, first * kChunk - begin, -1, column);
    add_slices(sums, last * kChunk, end - last * kChunk, 1, column);
    const bool nested = is_long(last - first);
    const unsigned outer_first = (first + kChunk - 1) / kChunk, outer_last = last / kChunk;
    add_chunks(sums, first, nested ? outer_first * kChunk : last, column);
    if (nested) {
      add_chunks(sums, num_chunks_ + outer_first, num_chunks_ + outer_last, column);
      add_chunks(sums, outer_last * kChunk, last, column);
    }
    return sums;
  }

 private:
  static constexpr int kInFlight = Columns::kCount == 1 ? 4 : 2;

  __device__ void add_slices(Sums<Columns>& sums, int first, int count, int direction,
                             const Column& column) const {
    const int step = direction * strips_.pitch;
    const std::byte* slice = column.slices + first * strips_.pitch - step;
    sums.template add_each<kInFlight>(
        count, [&] { return Columns::load_padded(reinterpret_cast<const Float*>(slice += step)); });
  }

  __device__ void add_chunks(Sums<Columns>& sums, int begin, int end, const Column& column) const {
    const Chunk* chunk = column.chunks + (begin - 1) * lanes_;
    sums.template add_each<kInFlight / 2>(end - begin, [&] { return *(chunk += lanes_); });
  }

  const Strips& strips_;
  Teams teams_;
  int64_t first_column_;
  int reach_;  // the columns of the strip that are in the slice
  int lanes_;
  const std::byte* slices_ = nullptr;
  Chunk* chunks_ = nullptr;  // [chunks of slices and then chunks of those, lanes]
  int num_chunks_ = 0;       // of slices
};

}  // namespace gatherops::sum
