// Slices of 1, 2 or 4 bytes are selected with vector instructions, which read every input. Others are copied
// as the next larger word, whose excess the following slices overwrite.
#include "ops/multiplex/cpu/narrow.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "base/cpu/thread_pool.h"
#include "base/cpu/vectors.h"

namespace gatherops {
namespace {

constexpr int kMaxInputs = 8, kMaxSliceBytes = sizeof(Fill);

// Adjacent slices of one entry.
struct Stretch {
  int64_t count;
  const int32_t* ids;
  std::array<const std::byte*, kMaxInputs> inputs;
  std::byte* out;
};

// Takes whole groups of slices, whose results stay in registers while the inputs pass. Returns how many
// slices.
template <class Word>
int64_t blend(const Stretch s, const Picks picks, const Fill fill) {
  typedef Word Vector __attribute__((vector_size(16)));
  constexpr int kVectors = 4, kGroup = kVectors * sizeof(Vector) / sizeof(Word);
  const int32_t limit = picks.limit, low = -picks.fill, high = limit - !picks.fill;
  int64_t first = 0;
  for (; first + kGroup <= s.count; first += kGroup) {
    Word ids[kGroup];
#pragma GCC unroll 1  // unrolled, it is not vectorised
    for (int j = 0; j < kGroup; ++j) ids[j] = std::min(std::max(s.ids[first + j], low), high);
    Vector owners[kVectors], results[kVectors];
    std::memcpy(owners, ids, sizeof ids);
    for (Vector& result : results) result = Vector{} + Word(fill.low);
    for (Word i = 0; i < limit; ++i) {
      for (int v = 0; v < kVectors; ++v) {
        Vector words;
        std::memcpy(&words, s.inputs[i] + first * sizeof(Word) + v * sizeof(Vector), sizeof(Vector));
        results[v] ^= (results[v] ^ words) & Vector(owners[v] == i);
      }
    }
    std::memcpy(s.out + first * sizeof(Word), results, sizeof results);
  }
  return first;
}

// Takes the slices from `first` on.
template <int kWordBytes>
void copy_as_words(const Stretch s, const Picks picks, const Fill fill, int64_t width, int64_t first) {
  const auto source = [&](int64_t j) {
    if (uint32_t(s.ids[j]) < picks.limit) [[likely]]
      return s.inputs[s.ids[j]] + j * width;
    return picks.fill ? reinterpret_cast<const std::byte*>(&fill)
                      : s.inputs[picks.resolve(s.ids[j])] + j * width;
  };
  // A word is shorter than two slices, so only the last would overrun.
  const int64_t last = s.count - 1;
  for (int64_t j = first; j < last; ++j) std::memcpy(s.out + j * width, source(j), kWordBytes);
  if (first <= last) std::memcpy(s.out + last * width, source(last), width);
}

}  // namespace

bool try_narrow_multiplex(const Multiplex& p, const ThreadPool& pool) {
  constexpr int64_t kMinStretch = 32;
  const Picks& picks = p.picks;
  const int64_t width = p.slice_bytes;
  const bool suits = picks.map.is_identity() && picks.ids.is_int32() && picks.count >= kMinStretch &&
                     picks.limit <= kMaxInputs && width > 0 && width <= kMaxSliceBytes;
  if (!take_path("cpu.multiplex.narrow", suits)) return false;
  const bool blends = take_path("cpu.multiplex.blend", width <= 4 && width != 3);
  pool.for_ranges(p.batch * picks.count, width + 2 * sizeof(int32_t), [&](int64_t begin, int64_t end) {
    for_row_parts(begin, end, picks.count, [&](int64_t entry, int64_t first, int64_t last) {
      const int64_t at = entry * picks.count + first;
      Stretch s{last - first, static_cast<const int32_t*>(picks.ids.data) + at, {}, p.out + at * width};
      for (int64_t i = 0; i < picks.limit; ++i) {
        const int64_t block = p.stacked ? entry * picks.limit + i : entry;
        s.inputs[i] = p.inputs[p.stacked ? 0 : i].data + (block * p.rows + first) * width;
      }
      const auto blend_words = [&]<class Word>(Word) {
        return vectorized([&] { return blend<Word>(s, picks, p.fill); });
      };
      const int64_t done = blends ? with_word(width, blend_words) : 0;
      with_items<1, 2, 4, 8, 16>(width,
                                 [&](auto bytes) { copy_as_words<bytes>(s, picks, p.fill, width, done); });
    });
  });
  return true;
}

}  // namespace gatherops
