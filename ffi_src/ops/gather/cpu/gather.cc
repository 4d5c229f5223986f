// gather_idx, and its transpose for ids that do not repeat, on the CPU.
#include "engines/copy/cpu/picks.h"
#include "ops/gather/problem.h"

namespace gatherops {
namespace {

constexpr int64_t kMaxNarrowBytes = 32;
constexpr int64_t kMinRowPicks = 8;  // fewer for each entry, except one, do not pay for a call

// Copies slice ids[i] of x + i * step to slice i of `out`, until an id is out of range. Returns how many it
// copied. A slice is one word if kIsWord, and else two that overlap.
template <int64_t kWordBytes, bool kIsWord>
int64_t copy_picked(std::byte* out, const std::byte* x, int64_t step, int64_t slice_bytes, const int32_t* ids,
                    int64_t count, uint64_t limit) {
  const int64_t width = kIsWord ? kWordBytes : slice_bytes, second = width - kWordBytes;
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; ++i, x += step) {
    const uint64_t id = ids[i];
    if (id >= limit) [[unlikely]]
      return i;
    std::memcpy(out + i * width, x + id * width, kWordBytes);
    if (!kIsWord) std::memcpy(out + i * width + second, x + id * width + second, kWordBytes);
  }
  return count;
}

template <int64_t kWordBytes = kMaxNarrowBytes>
auto copy_picked_for(int64_t width) -> decltype(&copy_picked<1, true>) {
  if constexpr (kWordBytes > 1) {
    if (width < kWordBytes) return copy_picked_for<kWordBytes / 2>(width);
  }
  return width == kWordBytes ? copy_picked<kWordBytes, true> : copy_picked<kWordBytes, false>;
}

// A narrow slice takes so few instructions that the loop around it must have almost none.
void gather_narrow(const Gather& p, const ThreadPool& pool) {
  const Picks& picks = p.picks;
  const int64_t width = p.slice_bytes, entry_bytes = picks.limit * width;
  const int32_t* ids = static_cast<const int32_t*>(picks.ids.data);
  const auto copy = copy_picked_for(width);
  const auto gather = [&](int64_t i, int64_t end, const std::byte* x, int64_t step) {
    for (; i < end; ++i) {
      i += copy(p.out + i * width, x + i * step, step, width, ids + i, end - i, picks.limit);
      if (i == end) break;
      const int64_t pick = picks.resolve(ids[i]);
      if (pick == Picks::kNothing) fill_bytes(p.out + i * width, width, p.fill);
      if (pick != Picks::kNothing) copy_bytes(p.out + i * width, x + i * step + pick * width, width);
    }
  };
  pool.for_ranges(p.batch * picks.count, width + kSliceOverhead, [&](int64_t begin, int64_t end) {
    if (picks.count == 1) return gather(begin, end, p.x.data, entry_bytes);
    for_row_parts(begin, end, picks.count, [&](int64_t entry, int64_t first, int64_t last) {
      gather(entry * picks.count + first, entry * picks.count + last, p.x.data + entry * entry_bytes, 0);
    });
  });
}

}  // namespace

void run(const Gather& p, const ThreadPool& pool) {
  const bool is_plain = p.x.map.is_identity() && p.picks.map.is_identity() && p.picks.ids.is_int32();
  const bool is_narrow = p.slice_bytes > 0 && p.slice_bytes <= kMaxNarrowBytes &&
                         (p.picks.count == 1 || p.picks.count >= kMinRowPicks);
  if (take_path("cpu.gather.narrow", is_plain && is_narrow)) return gather_narrow(p, pool);
  const auto copy = [&p, x = p.x.data, out = p.out, count = p.picks.count, limit = p.picks.limit](
                        auto slices, auto entry_of, int64_t entry, int64_t m, int64_t pick) {
    if (pick == Picks::kNothing) return slices.fill(out, entry * count + m, p.fill);
    slices.copy(out, entry * count + m, x, entry_of(p.x.map, entry) * limit + pick);
  };
  for_picks(pool, p.batch, p.picks, p.slice_bytes, p.x.map.is_identity(), copy);
}

void run(const Scatter& p, const ThreadPool& pool) {
  zero_bytes(pool, p.out, p.batch * p.picks.limit * p.slice_bytes);
  const auto copy = [&p, updates = p.updates.data, out = p.out, count = p.picks.count, limit = p.picks.limit](
                        auto slices, auto entry_of, int64_t entry, int64_t m, int64_t pick) {
    if (pick == Picks::kNothing) return;
    slices.copy(out, entry * limit + pick, updates, entry_of(p.updates.map, entry) * count + m);
  };
  for_picks(pool, p.batch, p.picks, p.slice_bytes, p.updates.map.is_identity(), copy);
}

}  // namespace gatherops
