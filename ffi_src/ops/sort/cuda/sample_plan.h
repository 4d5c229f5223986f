// The sizes and the scratch of a sample sort. No GPU is asked.
#pragma once

#include <bit>

#include "base/workspace.h"

namespace gatherops::sorting {

// One element from each of `count` strata of a row, at a hashed place so that no period in the data matters.
struct Sampling {
  uint32_t count;
  uint32_t stride;  // the length of a stratum, rounded down
  uint32_t longer;  // the first strata, which have one element more
  uint32_t seed;

  Sampling(int64_t n, int64_t count, uint32_t seed)
      : count(count), stride(n / count), longer(n % count), seed(seed) {}

  GATHEROPS_HD uint32_t position(uint32_t sample) const {
    uint32_t hash = (sample + seed) * 0x9e3779b1u;
    hash = (hash ^ hash >> 15) * 0x85ebca6bu;
    hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
    return sample * stride + (sample < longer ? sample : longer) +
           (uint64_t{hash} * (stride + (sample < longer)) >> 32);
  }
};

// The windows that a block sorts, one after the other, to sort a bucket. A bucket that fits is one window. A
// larger one is first gathered, window by window. Then follows an insertion sort of half windows: each sinks
// to its place through windows that overlap by half. Windows are contiguous, so equal keys keep their order.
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
  uint32_t top_ = 0;  // where the window began that is sinking
};

struct SampleArrays {
  // The tiles of each row, each ordered by bucket: [rows, n].
  void* elements;
  int16_t* moves;        // from an element's place to its position in the input; null without indices
  uint16_t* run_starts;  // [rows, tiles, buckets + 1]
  // The first element of each bucket but the first: [rows, buckets - 1].
  void* splitter_keys;
  uint32_t* splitter_positions;
  Workspace for_samples;  // the memory of the tiles, before they are written
};

struct SamplePlan {
  static constexpr int kItems = 16;  // of a thread, in a tile and in a bucket
  static constexpr int kMaxThreads = 1024;
  static constexpr int kRunsPerThread = 4;        // a bucket has a run in each tile
  static constexpr int kMaxRankedSamples = 4096;  // of a row

  int64_t rows, n;
  int key_bytes;
  bool with_indices;
  int tile_threads, bucket_threads;
  int buckets;       // in a row
  int oversampling;  // samples for each bucket

  GATHEROPS_HD int tile_size() const { return tile_threads * kItems; }
  GATHEROPS_HD int capacity() const { return bucket_threads * kItems; }
  // Of the buckets' numbers in a tile, whose padding has one too.
  GATHEROPS_HD int bucket_digits() const { return buckets < 256 ? 1 : 2; }
  int tiles() const { return ceil_div(n, tile_size()); }
  int tree_depth() const { return std::bit_width(unsigned(buckets - 1)); }
  Sampling sampling(uint32_t seed = 0) const { return {n, int64_t{buckets} * oversampling, seed}; }

  // Whether the samples are ranked by enumeration, within so many comparisons on each multiprocessor.
  bool ranks_samples(int processors, int64_t comparisons = 1 << 19) const {
    const int64_t samples = int64_t{buckets} * oversampling;
    return samples <= kMaxRankedSamples && rows * samples * samples <= processors * comparisons;
  }

  SampleArrays carve(Workspace& scratch) const {
    SampleArrays arrays{};
    arrays.splitter_keys = scratch.take<std::byte>(rows * (buckets - 1) * key_bytes);
    arrays.splitter_positions = scratch.take<uint32_t>(rows * (buckets - 1));
    arrays.for_samples = scratch;
    arrays.elements = scratch.take<std::byte>(rows * n * key_bytes);
    if (with_indices) arrays.moves = scratch.take<int16_t>(rows * n);
    arrays.run_starts = scratch.take<uint16_t>(rows * tiles() * (buckets + 1));
    return arrays;
  }
};

}  // namespace gatherops::sorting
