// The loop over ids that gathers, multiplexes and their transposes share on the CPU.
#pragma once

#include "common/cpu_slices.h"
#include "common/picks.h"

namespace gatherops {

// For each entry, calls visit = for_entry(slices, entry), then visit(i, picks(entry, i)) for its ids.
// Stores of bytes may alias anything, so a fast `visit` captures by value.
template <class ForEntry>
void for_picks(const ThreadPool& pool, int64_t batch, const Picks& picks, int64_t slice_bytes,
               const ForEntry& for_entry) {
  for_slices(pool, batch * picks.count, slice_bytes, [&](auto slices, int64_t begin, int64_t end) {
    const Picks local = picks;
    for_row_parts(begin, end, local.count, [&](int64_t entry, int64_t first, int64_t last) {
      const auto visit = for_entry(slices, entry);
      const int64_t row = local.map(entry) * local.count;
      if (local.ids.is_int32()) {
        const int32_t* ids = static_cast<const int32_t*>(local.ids.data) + row;
        for (int64_t i = first; i < last; ++i) visit(i, local.resolve(ids[i]));
      } else {
        for (int64_t i = first; i < last; ++i) visit(i, local.resolve(local.ids[row + i]));
      }
    });
  });
}

}  // namespace gatherops
