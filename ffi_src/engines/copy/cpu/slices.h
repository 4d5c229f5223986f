// Copies and fills of slices on the CPU, and how they are shared among threads.
#pragma once

#include <cstring>

#include "base/cpu/thread_pool.h"
#include "base/elements.h"

namespace gatherops {

// Finding a slice's source or target takes about as long as copying this many bytes.
constexpr int64_t kSliceOverhead = 32;
// Threads divide a wider slice into strips of this size, which is a multiple of sizeof(Fill).
constexpr int64_t kSliceStripBytes = 128 << 10;

// Up to here, plain stores in order of address are quicker than the C library.
constexpr int64_t kMaxInlineCopy = 2048;

// Compilers split a memcpy of this size into the narrowest vectors, but not the copy of a vector.
inline void copy_32_bytes(std::byte* to, const std::byte* from) {
  typedef char Vector __attribute__((vector_size(32), aligned(1), may_alias));
  *reinterpret_cast<Vector*>(to) = *reinterpret_cast<const Vector*>(from);
}

// memcpy of at least one byte, with no call for the sizes at which the call would take much of the time.
inline void copy_bytes(std::byte* to, const std::byte* from, int64_t size) {
  if (size > kMaxInlineCopy) return void(std::memcpy(to, from, size));
  if (size >= 32) {
    int64_t i = 0;
    for (; i < size - 64; i += 64) {
      copy_32_bytes(to + i, from + i);
      copy_32_bytes(to + i + 32, from + i + 32);
    }
    if (i < size - 32) copy_32_bytes(to + i, from + i);
    return copy_32_bytes(to + size - 32, from + size - 32);
  }
  const auto both_ends = [&](int64_t word) {
    std::memcpy(to, from, word);
    std::memcpy(to + size - word, from + size - word, word);
  };
  if (size >= 16) return both_ends(16);
  if (size >= 8) return both_ends(8);
  if (size >= 4) return both_ends(4);
  if (size >= 2) return both_ends(2);
  *to = *from;
}

// `to` is the start of an element.
inline void fill_bytes(std::byte* to, int64_t size, const Fill fill) {
  if (fill.low == 0 && fill.high == 0) return void(std::memset(to, 0, size));
  for (; size > int64_t{sizeof fill}; size -= sizeof fill, to += sizeof fill)
    std::memcpy(to, &fill, sizeof fill);
  std::memcpy(to, &fill, size);
}

inline void zero_bytes(const ThreadPool& pool, std::byte* to, int64_t size) {
  pool.for_ranges(size, 1, [&](int64_t begin, int64_t end) { std::memset(to + begin, 0, end - begin); });
}

// Moves slices whose width is that of a machine word. Arrays are indexed by slice.
template <int64_t kWidth>
struct WordSlices {
  static constexpr int64_t width = kWidth;

  void copy(std::byte* to, int64_t i, const std::byte* from, int64_t j) const {
    std::memcpy(to + i * width, from + j * width, width);
  }
  void fill(std::byte* to, int64_t i, const Fill& fill) const { std::memcpy(to + i * width, &fill, width); }
};

// Moves the bytes [offset, offset + size) of slices of any width.
struct AnySlices {
  int64_t width, offset, size;

  void copy(std::byte* to, int64_t i, const std::byte* from, int64_t j) const {
    copy_bytes(to + i * width + offset, from + j * width + offset, size);
  }
  void fill(std::byte* to, int64_t i, const Fill& fill) const {
    fill_bytes(to + i * width + offset, size, fill);
  }
};

// The same for three bytes, which it copies without testing their number.
struct PixelSlices : AnySlices {
  PixelSlices() : AnySlices{3, 0, 3} {}

  void copy(std::byte* to, int64_t i, const std::byte* from, int64_t j) const {
    std::memcpy(to + 3 * i, from + 3 * j, 3);
  }
};

// Calls move(slices, begin, end), with one of the types above, until every byte of `count` slices is
// covered.
template <class Move>
void for_slices(const ThreadPool& pool, int64_t count, int64_t width, const Move& move) {
  if (width == 0) return;
  if (width > kSliceStripBytes && count < pool.num_tasks(count * width)) {
    const int64_t strips = ceil_div(width, kSliceStripBytes);
    return pool.for_each(count * strips, [&](int64_t task) {
      const int64_t slice = task / strips, offset = task % strips * kSliceStripBytes;
      move(AnySlices{width, offset, std::min(kSliceStripBytes, width - offset)}, slice, slice + 1);
    });
  }
  pool.for_ranges(count, width + kSliceOverhead, [&](int64_t begin, int64_t end) {
    if (width == 1) return move(WordSlices<1>{}, begin, end);
    if (width == 2) return move(WordSlices<2>{}, begin, end);
    if (width == 3) return move(PixelSlices{}, begin, end);
    if (width == 4) return move(WordSlices<4>{}, begin, end);
    if (width == 8) return move(WordSlices<8>{}, begin, end);
    move(AnySlices{width, 0, width}, begin, end);
  });
}

}  // namespace gatherops
