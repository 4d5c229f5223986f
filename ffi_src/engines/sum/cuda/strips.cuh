// Asynchronous loads of consecutive slices, or of one strip of them, into shared memory.
//
// Slices are loaded in aligned vectors whatever their width, before it is known which of them belong
// together. So device memory sees the same traffic for any counts and any alignment.
#pragma once

#include "engines/sum/cuda/sums.cuh"
#include "engines/sum/plan.h"

namespace gatherops::sum {

// As many of the largest tiles as fit in shared memory must also fit in registers.
constexpr int kTilesPerProcessor = 5;

// Copies are fastest where a line of device memory lands in one row of banks.
constexpr int kTileAlignment = 128;

// How the slices of an array are divided into strips, and laid out in shared memory.
class Strips {
 public:
  Strips(const std::byte* x, int64_t slices, FloatType type, int64_t width, const void* out,
         int64_t wanted_bytes)
      : width(width),
        slice_bytes(width * bytes_of(type)),
        vectors(are_vectors(x, out, slice_bytes)),
        begin_(x),
        end_(x + slices * slice_bytes) {
    const int64_t unit = wanted_bytes >= kWideStripBytes ? kWideStripBytes : kSectorBytes;
    if (slice_bytes <= std::max(wanted_bytes, unit)) {
      bytes = pitch = slice_bytes;
      loaders_ = Teams(kThreads);
    } else {
      const int64_t most = std::max(wanted_bytes / unit * unit, unit);
      bytes = round_up(ceil_div(slice_bytes, ceil_div(slice_bytes, most)), unit);
      pitch = vectors ? bytes : bytes + kVectorBytes + slice_bytes % kVectorBytes;
      count = Divisor<uint32_t>(ceil_div(slice_bytes, bytes));
      loaders_ = Teams(bytes / kVectorBytes + !vectors);
    }
    columns = bytes / bytes_of(type);
  }

  // The shared memory for a tile, with room for misalignment and for LaneColumns::load_padded.
  GATHEROPS_HD int tile_bytes(int slices) const {
    return (slices * pitch & -kVectorBytes) + (vectors ? 0 : 3 * kVectorBytes + kSpreadBytes);
  }

  // Starts to load the bytes from `offset` to `offset + strip_bytes` of some slices, and returns where
  // the first slice will be. The whole block calls it.
  __device__ std::byte* load(std::byte* shared, int64_t first_slice, int slices, int64_t offset,
                             int strip_bytes) const {
    const std::byte* source = begin_ + first_slice * slice_bytes + offset;
    const int shift = address_of(source) % kVectorBytes;

    // Whole slices are one run, which is loaded as if it were slices of one vector for each thread.
    const bool is_one_run = count.value() == 1;
    const int lanes = loaders_.lanes.value(), team = loaders_.team();
    const int run_vectors =
        is_one_run ? kThreads : (strip_bytes + kVectorBytes - 1u) / kVectorBytes + !vectors;
    const int64_t from_step = is_one_run ? kThreads * kVectorBytes : loaders_.count * slice_bytes;
    const int to_step = is_one_run ? kThreads * kVectorBytes : loaders_.count * pitch;
    const auto copy_all = [&](auto copy) {
#pragma unroll 1
      for (int lane = loaders_.lane(); lane < run_vectors; lane += lanes) {
        const std::byte* from = source + team * slice_bytes + lane * kVectorBytes;
        int to = shift + team * pitch + lane * kVectorBytes;
        const int end = slices * pitch + (is_one_run ? 2 * shift : shift + lane * kVectorBytes);
#pragma unroll 2
        for (; to < end; to += to_step, from += from_step)
          copy(shared + (to & -kVectorBytes), align_down(from));
      }
    };

    // Misaligned vectors reach beyond the slices, and so at the array's ends beyond the array.
    const bool is_inside =
        vectors || (source - shift >= begin_ &&
                    source + (slices - 1) * slice_bytes + strip_bytes + 2 * kVectorBytes <= end_);
    if (team < loaders_.count && is_inside) {
      copy_all([](std::byte* to, const std::byte* from) { __pipeline_memcpy_async(to, from, kVectorBytes); });
    } else if (team < loaders_.count) {
      copy_all([&](std::byte* to, const std::byte* from) { copy_if_inside(to, from); });
    }
    return shared + shift;
  }

  // Like `load`, for the slices `first_slice` + listed[i].
  template <class Word>
  __device__ std::byte* load_listed(std::byte* shared, int64_t first_slice, const int32_t* listed, int slices,
                                    int64_t offset, int strip_bytes) const {
    constexpr int kInFlight = 4;
    const unsigned words = strip_bytes / sizeof(Word), total = slices * words;
    const std::byte* source = begin_ + first_slice * slice_bytes + offset;
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < total; first += kInFlight * kThreads) {
      const Word* from[kInFlight];
      Word* to[kInFlight];
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        const unsigned i = min(first + j * kThreads, total - 1), slice = i / words, word = i % words;
        from[j] = reinterpret_cast<const Word*>(source + __ldg(listed + slice) * slice_bytes) + word;
        to[j] = reinterpret_cast<Word*>(shared + slice * pitch) + word;
      }
#pragma unroll
      for (int j = 0; j < kInFlight; ++j) {
        if (first + j * kThreads >= total) break;
        if constexpr (sizeof(Word) >= 4) {
          __pipeline_memcpy_async(to[j], from[j], sizeof(Word));
        } else {  // too narrow for an asynchronous copy
          *to[j] = __ldg(from[j]);
        }
      }
    }
    return shared;
  }

  int64_t width, slice_bytes;
  bool vectors;
  int bytes, columns;  // of every strip but the last
  int pitch;           // equal to slice_bytes modulo a vector, so that both sides of a copy are aligned
  Divisor<uint32_t> count;

 private:
  __device__ static const std::byte* align_down(const std::byte* address) {
    return reinterpret_cast<const std::byte*>(address_of(address) & -uintptr_t{kVectorBytes});
  }

  __device__ void copy_if_inside(std::byte* to, const std::byte* from) const {
    if (from >= begin_ && from + kVectorBytes <= end_) return __pipeline_memcpy_async(to, from, kVectorBytes);
    constexpr int kWords = kVectorBytes / sizeof(uint16_t);
    uint16_t words[kWords];
#pragma unroll
    for (int j = 0; j < kWords; ++j) {
      const std::byte* word = from + j * sizeof(uint16_t);
      words[j] = word >= begin_ && word < end_ ? *reinterpret_cast<const uint16_t*>(word) : 0;
    }
    memcpy(__builtin_assume_aligned(to, kVectorBytes), words, kVectorBytes);
  }

  const std::byte *begin_, *end_;
  Teams loaders_;
};

}  // namespace gatherops::sum
