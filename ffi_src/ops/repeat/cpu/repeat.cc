// repeat_interleave on the CPU. Threads share the result, not the input, so uneven counts cost nothing.
#include <array>
#include <numeric>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "base/cpu/vectors.h"
#include "engines/copy/cpu/slices.h"
#include "engines/scan/cpu/segments.h"
#include "ops/repeat/problem.h"

namespace gatherops {
namespace {

// Copies of a word that are stored at a time, whatever its count, so that small counts need no branch.
template <int64_t kWidth>
constexpr int64_t kBurst = std::max<int64_t>(16 / kWidth, 8);
// A long run of a narrow slice is copied from its own start, in copies that grow to about this size.
constexpr int64_t kMaxCopyBytes = 4096;
constexpr int64_t kMinRunCount = 32;
// What every processor stores in one instruction, and the widest slice that is copied as a few of those.
constexpr int64_t kVectorBytes = 16;
constexpr int64_t kMaxPaddedWidth = 4 * kVectorBytes;

using Vector [[gnu::vector_size(kVectorBytes)]] = uint64_t;

template <int64_t kWidth>
Vector broadcast(const std::byte* x, int64_t i) {
  uint64_t word = 0;
  std::memcpy(&word, x + i * kWidth, kWidth);
  constexpr uint64_t kOneInEachLane = ~uint64_t{0} / (~uint64_t{0} >> (64 - 8 * kWidth));
  return Vector{} + word * kOneInEachLane;
}

void store(std::byte* to, Vector vector) { std::memcpy(to, &vector, sizeof vector); }

// Writes `count` copies of x[i] from out[position] on. It may spoil the positions after them, up to `end`.
template <int64_t kWidth>
inline void write_run(WordSlices<kWidth> slices, std::byte* out, int64_t position, int64_t count, int64_t end,
                      const std::byte* x, int64_t i) {
  if (position + count + kBurst<kWidth> > end) [[unlikely]] {
    for (int64_t j = 0; j < count; ++j) slices.copy(out, position + j, x, i);
    return;
  }
  const Vector copies = broadcast<kWidth>(x, i);
  do {
    for (int64_t offset = 0; offset < kBurst<kWidth> * kWidth; offset += kVectorBytes) {
      store(out + position * kWidth + offset, copies);
    }
    position += kBurst<kWidth>;
  } while ((count -= kBurst<kWidth>) > 0);
}

inline void write_run(AnySlices slices, std::byte* out, int64_t position, int64_t count, int64_t,
                      const std::byte* x, int64_t i) {
  const int64_t direct = slices.width < kMaxCopyBytes ? std::min(count, kMinRunCount) : count;
  for (int64_t j = 0; j < direct; ++j) slices.copy(out, position + j, x, i);
  std::byte* run = out + position * slices.width;
  const int64_t size = count * slices.width;
  for (int64_t done = direct * slices.width, step = done; done < size;) {
    std::memcpy(run + done, run, std::min(step, size - done));
    done += step;
    if (step < kMaxCopyBytes) step = done;
  }
}

// Writes the positions [position, end), which begin inside `segment`, until the segments run out.
// Returns the first position that it has not written.
template <class Slices, class CountOf>
int64_t write_runs(Slices slices, std::byte* out, int64_t position, int64_t end, const std::byte* x,
                   Segment segment, int64_t segments, CountOf count_of) {
  return vectorized([=]() mutable {
    int64_t stop = segment.start;
    for (int64_t i = segment.index; i < segments && position < end; ++i) {
      stop = std::min(stop + count_of(i), end);
      write_run(slices, out, position, stop - position, end, x, i);
      position = stop;
    }
    return position;
  });
}

// The functions below write every copy of `count` slices of up to kMaxPaddedWidth bytes, in whole vectors.
// They may read that many bytes more, and spoil the copies of those.

#ifdef __x86_64__
// Each vector of the result is a byte shuffle of one vector of slices.
[[gnu::target("avx2")]] void repeat_by_shuffles(int width, const std::byte* x, int64_t count, int times,
                                                std::byte* out) {
  const int step = kVectorBytes / width * width, vectors = ceil_div(step * times, sizeof(__m256i));
  alignas(__m256i) uint8_t sources[kVectorBytes * kMinRunCount] = {};
  for (int first = 0, to = 0; first < step; first += width) {
    for (int j = 0; j < times; ++j, to += width) std::iota(sources + to, sources + to + width, first);
  }
  for (const std::byte* end = x + count * width; x < end; x += step, out += step * times) {
    const __m256i slices = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(x)));
    for (int i = 0; i < vectors; ++i) {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out) + i,
                          _mm256_shuffle_epi8(slices, reinterpret_cast<const __m256i*>(sources)[i]));
    }
  }
}
#endif

template <int64_t kWidth>
void repeat_padded(WordSlices<kWidth>, const std::byte* x, int64_t count, int64_t times, std::byte* out) {
  const int64_t run = times * kWidth;
  if (run <= kVectorBytes) {
    for (int64_t i = 0; i < count; ++i) store(out + i * run, broadcast<kWidth>(x, i));
    return;
  }
  for (int64_t i = 0; i < count; ++i, out += run) {
    const Vector copies = broadcast<kWidth>(x, i);
    for (int64_t offset = 0; offset < run; offset += kVectorBytes) store(out + offset, copies);
  }
}

void repeat_padded(AnySlices slices, const std::byte* x, int64_t count, int64_t times, std::byte* out) {
  auto repeat = [=]<size_t kBytes>(std::array<std::byte, kBytes> padded) mutable {
    for (int64_t i = 0; i < count; ++i, x += slices.width) {
      std::memcpy(padded.data(), x, kBytes);
      for (int64_t j = 0; j < times; ++j, out += slices.width) std::memcpy(out, padded.data(), kBytes);
    }
  };
  if (slices.width <= kVectorBytes) return repeat(std::array<std::byte, kVectorBytes>());
  if (slices.width <= 2 * kVectorBytes) return repeat(std::array<std::byte, 2 * kVectorBytes>());
  repeat(std::array<std::byte, kMaxPaddedWidth>());
}

template <class Slices>
void repeat_narrow(Slices slices, const std::byte* x, int64_t count, int64_t times, std::byte* out) {
#ifdef __x86_64__
  if (slices.width <= kVectorBytes && take_path("cpu.avx2", detail::has_avx2())) {
    return repeat_by_shuffles(slices.width, x, count, times, out);
  }
#endif
  repeat_padded(slices, x, count, times, out);
}

}  // namespace

void run(const Repeat& p, const ThreadPool& pool) {
  const int64_t times = p.times, width = p.slice_bytes;
  const bool padded = take_path("cpu.repeat.padded", width <= kMaxPaddedWidth && times <= kMinRunCount);
  if (!padded) note_path("cpu.repeat.runs");
  for_slices(pool, p.slices * times, width, [&](auto slices, int64_t begin, int64_t end) {
    const auto write = [&](int64_t from, int64_t to) {
      const Segment segment{from / times, from / times * times};
      write_runs(slices, p.out, from, to, p.x, segment, p.slices, [times](int64_t) { return times; });
    };
    // The slices that lie wholly in the range, and far enough from its end.
    const int64_t first = ceil_div(begin, times), last = end / times - ceil_div(kMaxPaddedWidth, width);
    if (!padded || first >= last) return write(begin, end);
    write(begin, first * times);
    repeat_narrow(slices, p.x + first * width, last - first, times, p.out + first * times * width);
    write(last * times, end);
  });
}

void run(const RaggedRepeat& p, const ThreadPool& pool) {
  const Counts& counts = p.counts;
  const SegmentStarts starts(counts, pool);
  for_slices(pool, p.batch * counts.total, p.slice_bytes, [&](auto slices, int64_t begin, int64_t end) {
    for_row_parts(begin, end, counts.total, [&](int64_t entry, int64_t first, int64_t last) {
      const int64_t row = counts.map(entry), row_start = row * counts.segments;
      const std::byte* x = p.x.data + p.x.map(entry) * counts.segments * slices.width;
      std::byte* out = p.out + entry * counts.total * slices.width;
      const auto write = [&](auto count_of) {
        return write_runs(slices, out, first, last, x, starts.covering(row, first), counts.segments,
                          count_of);
      };
      int64_t position;
      if (counts.values.is_int32()) {
        const int32_t* values = static_cast<const int32_t*>(counts.values.data) + row_start;
        position = write([=](int64_t i) { return std::max(values[i], 0); });
      } else {
        position = write([&counts, row](int64_t i) { return counts(row, i); });
      }
      if (last - position == 1) return slices.fill(out, position, p.fill);
      fill_bytes(out + position * slices.width, (last - position) * slices.width, p.fill);
    });
  });
}

}  // namespace gatherops
