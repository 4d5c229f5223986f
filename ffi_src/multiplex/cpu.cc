// multiplex and its transpose on the CPU.
#include "common/cpu_picks.h"
#include "multiplex/problem.h"

namespace gatherops {

void run(const Multiplex& p, const ThreadPool& pool) {
  for_picks(pool, p.batch, p.picks, p.slice_bytes, [&](auto slices, int64_t entry) {
    std::byte* out = p.out + entry * p.picks.count * slices.width;
    return [=, inputs = p.inputs.data(), stacked = p.stacked, rows = p.rows, limit = p.picks.limit,
            &fill = p.fill](int64_t row, int64_t pick) {
      if (pick == Picks::kNothing) return slices.fill(out, row, fill);
      const Batched& input = inputs[stacked ? 0 : pick];
      const int64_t block = stacked ? input.map(entry) * limit + pick : input.map(entry);
      slices.copy(out, row, input.data, block * rows + row);
    };
  });
}

void run(const Demultiplex& p, const ThreadPool& pool) {
  const int64_t out_bytes = p.batch * (p.stacked ? p.picks.limit : 1) * p.rows * p.slice_bytes;
  pool.for_ranges(std::ssize(p.outs) * out_bytes, 1, [&](int64_t begin, int64_t end) {
    for_row_parts(begin, end, out_bytes, [&](int64_t i, int64_t first, int64_t last) {
      std::memset(p.outs[i] + first, 0, last - first);
    });
  });
  for_picks(pool, p.batch, p.picks, p.slice_bytes, [&](auto slices, int64_t entry) {
    const std::byte* updates = p.updates.data + p.updates.map(entry) * p.picks.count * slices.width;
    return [=, outs = p.outs.data(), stacked = p.stacked, rows = p.rows, limit = p.picks.limit](
               int64_t row, int64_t pick) {
      if (pick == Picks::kNothing) return;
      const int64_t block = stacked ? entry * limit + pick : entry;
      slices.copy(outs[stacked ? 0 : pick], block * rows + row, updates, row);
    };
  });
}

}  // namespace gatherops
