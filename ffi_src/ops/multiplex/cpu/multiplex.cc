// multiplex and its transpose on the CPU.
#include "engines/copy/cpu/picks.h"
#include "ops/multiplex/cpu/narrow.h"

namespace gatherops {

void run(const Multiplex& p, const ThreadPool& pool) {
  const bool unmapped =
      std::ranges::all_of(p.inputs, [](const Batched& input) { return input.map.is_identity(); });
  if (unmapped && try_narrow_multiplex(p, pool)) return;
  const auto copy = [&p, inputs = p.inputs.data(), out = p.out, stacked = p.stacked, rows = p.rows,
                     count = p.picks.count, limit = p.picks.limit](auto slices, auto entry_of, int64_t entry,
                                                                   int64_t row, int64_t pick) {
    if (pick == Picks::kNothing) return slices.fill(out, entry * count + row, p.fill);
    const Batched& input = inputs[stacked ? 0 : pick];
    const int64_t block = stacked ? entry_of(input.map, entry) * limit + pick : entry_of(input.map, entry);
    slices.copy(out, entry * count + row, input.data, block * rows + row);
  };
  for_picks(pool, p.batch, p.picks, p.slice_bytes, unmapped, copy);
}

void run(const Demultiplex& p, const ThreadPool& pool) {
  const int64_t out_bytes = p.batch * (p.stacked ? p.picks.limit : 1) * p.rows * p.slice_bytes;
  pool.for_ranges(std::ssize(p.outs) * out_bytes, 1, [&](int64_t begin, int64_t end) {
    for_row_parts(begin, end, out_bytes, [&](int64_t i, int64_t first, int64_t last) {
      std::memset(p.outs[i] + first, 0, last - first);
    });
  });
  const auto copy = [&p, updates = p.updates.data, outs = p.outs.data(), stacked = p.stacked, rows = p.rows,
                     count = p.picks.count, limit = p.picks.limit](auto slices, auto entry_of, int64_t entry,
                                                                   int64_t row, int64_t pick) {
    if (pick == Picks::kNothing) return;
    const int64_t block = stacked ? entry * limit + pick : entry;
    slices.copy(outs[stacked ? 0 : pick], block * rows + row, updates,
                entry_of(p.updates.map, entry) * count + row);
  };
  for_picks(pool, p.batch, p.picks, p.slice_bytes, p.updates.map.is_identity(), copy);
}

}  // namespace gatherops
