// The CPU kernels of reorder for narrow rows. `cost` is that of moving one entry, in bytes copied.
#pragma once

#include "ops/reorder/problem.h"

namespace gatherops {

inline bool has_narrow_rows(const Reorder& p) { return p.slice_bytes <= 1024; }
void reorder_narrow(const Reorder&, int64_t cost, const ThreadPool&);

// Slices of a few bytes that lie side by side, and that all beams change whole and within the same bounds.
inline bool has_tiny_rows(const Reorder& p) {
  const bool are_whole = p.time_leads || (p.slices == 1 && p.positions == 1);
  return p.slice_bytes <= 32 && are_whole && !p.start.source_stride && !p.stop.source_stride;
}
void reorder_tiny(const Reorder&, int64_t cost, const ThreadPool&);

}  // namespace gatherops
