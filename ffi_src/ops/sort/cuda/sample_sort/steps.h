// The steps of a sample sort, and the sizes and arrays that they share. sort.cu has the outline.
#pragma once

#include <bit>

#include "ops/sort/problem.h"

namespace gatherops::sorting {

// Cuts a part into `count` stretches of nearly equal length, its strata, and takes one element from each. The
// place within a stratum is hashed, so that no period in the data matters. A part that is shorter than
// `count` gives its first element every time.
struct Sampling {
  uint32_t count;
  uint32_t stride;  // the length of a stratum, rounded down
  uint32_t longer;  // the first strata, which have one element more
  uint64_t seed;

  GATHEROPS_HD Sampling(uint32_t n, uint32_t count, uint64_t seed)
      : count(count), stride(n / count), longer(n < count ? 0 : n % count), seed(seed) {}

  GATHEROPS_HD uint32_t position(uint32_t sample) const {
    uint32_t hash = (sample + uint32_t(seed)) * 0x9e3779b1u;
    hash = (hash ^ hash >> 15 ^ uint32_t(seed >> 32)) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return sample * stride + (sample < longer ? sample : longer) +
           (uint64_t{hash} * (stride + (sample < longer)) >> 32);
  }
};

// The order in which a block sorts the windows of a bucket. A window is as many adjacent elements as the
// block holds, so nearly every bucket is one window. A larger bucket is first gathered and sorted window by
// window. Then follows an insertion sort of half windows: each moves down to its place through windows that
// overlap by half. Windows are contiguous, so equal keys keep their order.
class WindowWalk {
 public:
  GATHEROPS_HD explicit WindowWalk(uint32_t capacity) : capacity_(capacity) {}

  GATHEROPS_HD uint32_t first() const { return first_; }
  GATHEROPS_HD bool is_gathering() const { return top_ == 0; }

  // Returns false once the bucket is sorted.
  GATHEROPS_HD bool advance(uint32_t size) {
    if (is_gathering() && first_ + capacity_ < size) {
      first_ += capacity_;
    } else if (!is_gathering() && first_ > 0) {
      first_ -= capacity_ / 2;
    } else if (top_ + capacity_ < size) {
      first_ = top_ += capacity_ / 2;
    } else {
      return false;
    }
    return true;
  }

 private:
  uint32_t capacity_;  // even
  uint32_t first_ = 0;
  uint32_t top_ = 0;  // the first window of the current insertion
};

// How the threads of a block share the runs of a bucket, one in each tile.
struct Runs {
  uint32_t tiles;
  uint32_t share;  // runs for each thread
  uint32_t warps;  // that have any

  GATHEROPS_HD Runs(uint32_t tiles, uint32_t threads)
      : tiles(tiles),
        share((tiles + threads - 1) / threads),
        warps((tiles + 32 * share - 1) / (32 * share)) {}
};

// A stretch of the arrays that has buckets of its own: a row, or a part of a row.
struct alignas(16) Part {
  int64_t offset;
  uint32_t n;
  uint32_t first_tile;
  Runs runs;
  uint32_t row;
};

struct alignas(16) Tile {
  int64_t offset;
  uint32_t part;
  uint32_t start;   // in its part
  uint32_t filled;  // zero if there is nothing to do
};

struct SampleArrays {
  // The tiles, each ordered by bucket.
  void* elements;
  int16_t* moves;        // an element's position in the input less its place here; null without indices
  uint16_t* run_starts;  // [tiles, buckets + 1]
  // The first element of each bucket but the first: [parts, buckets - 1].
  void* splitter_keys;
  uint32_t* splitter_positions;
  Workspace for_samples;  // memory that is free until the tiles are written

  // These are null unless the rows are split into parts. Then `indices`, if wanted, take the place of
  // `moves`.
  Part* parts;
  Tile* tiles;
  int32_t* indices;
};

struct SamplePlan {
  static constexpr int kItems = 16;  // of a thread, in a tile and in a bucket
  static constexpr int kMaxThreads = 1024;
  static constexpr int kRunsPerThread = 4;        // a bucket has a run in each tile
  static constexpr int kMaxRankedSamples = 4096;  // of a part

  int64_t parts, n;  // without a split, the rows and their length; with one, n is the mean
  int key_bytes;
  bool with_indices;
  int tile_threads, bucket_threads;
  int buckets;       // in a part
  int oversampling;  // samples for each bucket
  bool is_split = false;
  int surplus = 0;  // further samples, which enlarge the last bucket; only tests of bad luck have any

  GATHEROPS_HD int tile_size() const { return tile_threads * kItems; }
  GATHEROPS_HD int capacity() const { return bucket_threads * kItems; }
  // The bytes in a bucket's number. The padding of a tile counts as one more bucket.
  GATHEROPS_HD int bucket_digits() const { return buckets < 256 ? 1 : 2; }
  GATHEROPS_HD int samples() const { return buckets * oversampling + surplus; }  // of a part
  int tree_depth() const { return std::bit_width(unsigned(buckets - 1)); }

  // The steps have room for parts of these lengths. They skip any other part, which is called a misfit.
  GATHEROPS_HD int64_t least_n() const { return is_split ? n / 2 : n; }
  GATHEROPS_HD int64_t most_n() const { return is_split ? 2 * n : n; }
  GATHEROPS_HD bool has_room_for(uint32_t length) const { return length >= least_n() && length <= most_n(); }
  GATHEROPS_HD int most_tiles() const { return ceil_div(most_n(), tile_size()); }  // of a part
  int most_splitters_in_tile() const { return tile_size() / (least_n() / samples()) + 2; }

  // After a split, the number of a part's first tile. It leaves room for all tiles of the parts before it.
  GATHEROPS_HD int64_t first_tile(int64_t part, int64_t offset) const { return offset / tile_size() + part; }
  GATHEROPS_HD int64_t all_tiles() const {
    return is_split ? first_tile(parts, parts * n) : parts * most_tiles();
  }

  // Whether the samples are ranked by enumeration, within so many comparisons on each multiprocessor.
  bool ranks_samples(int processors, int64_t comparisons = 1 << 19) const {
    return samples() <= kMaxRankedSamples && parts * samples() * samples() <= processors * comparisons;
  }

  // Takes the splitters, and leaves what follows them for the samples.
  SampleArrays carve_splitters(Workspace& scratch) const {
    SampleArrays arrays{};
    arrays.splitter_keys = scratch.take<std::byte>(parts * (buckets - 1) * key_bytes);
    arrays.splitter_positions = scratch.take<uint32_t>(parts * (buckets - 1));
    arrays.for_samples = scratch;
    return arrays;
  }

  SampleArrays carve(Workspace& scratch) const {
    SampleArrays arrays = carve_splitters(scratch);
    arrays.elements = scratch.take<std::byte>(parts * n * key_bytes);
    arrays.run_starts = scratch.take<uint16_t>(all_tiles() * (buckets + 1));
    if (is_split) {
      arrays.parts = scratch.take<Part>(parts);
      arrays.tiles = scratch.take<Tile>(all_tiles());
      if (with_indices) arrays.indices = scratch.take<int32_t>(parts * n);
    } else if (with_indices) {
      arrays.moves = scratch.take<int16_t>(parts * n);
    }
    return arrays;
  }
};

constexpr int kMaxParts = 255;  // of a row; their numbers, and that of the padding, must fit a byte

// The steps, in their order. The first and the last are only for rows that are split.
void split_into_parts(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void find_splitters(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void partition_into_buckets(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void sort_each_bucket(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void sort_misfit_parts(const Sort&, const SamplePlan&, const SampleArrays&, Stream);

// The dynamic shared memory that a block needs for a tile or a bucket, and the most that it can have.
int tile_shared_bytes(const SamplePlan&), tile_room(int key_bytes);
int bucket_shared_bytes(const SamplePlan&), bucket_room(int key_bytes);

}  // namespace gatherops::sorting
