// The loop over ids that gathers, multiplexes and their transposes share on the CPU.
#pragma once

#include "base/cpu/vectors.h"
#include "base/picks.h"
#include "engines/copy/cpu/slices.h"

namespace gatherops {

// Calls visit(slices, entry_of, entry, i, picks(entry, i)) for every id; entry_of(map, entry) is map(entry).
// `unmapped` says that all of the caller's maps are the identity, which narrow slices have a faster loop for.
// Stores of bytes may alias anything, so a fast `visit` captures by value.
template <class Visit>
void for_picks(const ThreadPool& pool, int64_t batch, const Picks& picks, int64_t slice_bytes, bool unmapped,
               const Visit& visit) {
  const int64_t count = batch * picks.count;
  if (!take_path("cpu.picks.plain", unmapped && picks.map.is_identity() && picks.ids.is_int32())) {
    note_path("cpu.picks.general");
    return for_slices(pool, count, slice_bytes, [&](auto slices, int64_t begin, int64_t end) {
      const auto entry_of = [](const BatchMap& map, int64_t entry) { return map(entry); };
      for_row_parts(begin, end, picks.count, [=](int64_t entry, int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) visit(slices, entry_of, entry, i, picks(entry, i));
      });
    });
  }
  for_slices(pool, count, slice_bytes, [&](auto slices, int64_t begin, int64_t end) {
    const auto visit_id = [&picks, slices, visit, ids = static_cast<const int32_t*>(picks.ids.data),
                           count = picks.count, limit = picks.limit](int64_t entry, int64_t i) {
      const auto entry_of = [](const BatchMap&, int64_t entry) { return entry; };
      const int64_t id = ids[entry * count + i];
      if (id >= 0 && id < limit) [[likely]]
        return visit(slices, entry_of, entry, i, id);
      visit(slices, entry_of, entry, i, picks.resolve(id));
    };
    vectorized([=, count = picks.count] {
      if (count == 1) {
        for (int64_t entry = begin; entry < end; ++entry) visit_id(entry, 0);
        return;
      }
      for_row_parts(begin, end, count, [&](int64_t entry, int64_t first, int64_t last) {
        for (int64_t i = first; i < last; ++i) visit_id(entry, i);
      });
    });
  });
}

}  // namespace gatherops
