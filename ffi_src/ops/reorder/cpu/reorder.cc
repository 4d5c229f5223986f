// reorder on the CPU: a parallel assignment, one strip of columns at a time.
//
// A parent that moves too is saved first, in a buffer that stays in the cache. Every other parent is copied
// straight to its children. So what changes is written once, and its source is read once from memory.
#include <cstring>
#include <vector>

#include "base/cpu/buffer.h"
#include "base/cpu/thread_pool.h"
#include "base/paths.h"
#include "ops/reorder/cpu/narrow.h"

namespace gatherops {
namespace {

constexpr int64_t kSavedBytes = 128 << 10;

// The moves of one entry.
class Assignment {
 public:
  Assignment(const Reorder& p, int64_t example, int64_t source)
      : p_(p), first_beam_(p.first_beam(example, source)) {
    int32_t start = p.positions, stop = 0;
    for (int32_t beam = 0; beam < p.beams; ++beam) {
      const Move move = p.move(example, source, beam);
      if (move.is_empty()) continue;
      const bool is_saved = !p.move(example, source, move.parent).is_empty();
      copies_.push_back({move.parent, beam, p.region(move.start, move.stop), is_saved});
      start = std::min(start, move.start);
      stop = std::max(stop, move.stop);
    }
    all_ = p.region(start, std::max(start, stop));
  }

  void run(const ThreadPool& pool) const {
    if (copies_.empty()) return;
    const int64_t width = all_.last_byte - all_.first_byte;
    const int64_t strip_bytes = std::min(width, round_up(kSavedBytes / copies_.size(), 64));
    const int64_t strips = ceil_div(width, strip_bytes), tile_bytes = strip_bytes * copies_.size();
    const int64_t slices = all_.last_slice - all_.first_slice;
    pool.for_ranges(p_.planes() * slices * strips, tile_bytes, [&](int64_t begin, int64_t end) {
      const CpuBuffer<std::byte> saved(tile_bytes);
      for_row_parts(begin, end, strips, [&](int64_t row, int64_t first, int64_t last) {
        std::byte* const x = p_.plane(row / slices) + first_beam_;
        for (int64_t strip = first; strip < last; ++strip) {
          run_strip(x, all_.first_slice + row % slices, all_.first_byte + strip * strip_bytes, strip_bytes,
                    saved.data());
        }
      });
    });
  }

 private:
  struct Copy {
    int32_t from, to;
    Region region;
    bool is_saved;
  };

  void run_strip(std::byte* x, int64_t slice, int64_t first_byte, int64_t strip_bytes,
                 std::byte* saved) const {
    for (const bool is_saving : {true, false}) {
      for (size_t i = 0; i < copies_.size(); ++i) {
        const auto& [from, to, region, is_saved] = copies_[i];
        const int64_t first = std::max(first_byte, region.first_byte);
        const int64_t bytes = std::min(first_byte + strip_bytes, region.last_byte) - first;
        if (bytes <= 0 || slice < region.first_slice || slice >= region.last_slice) continue;
        std::byte *const column = x + slice * p_.slice_stride() + first, *const spare =
                                                                             saved + i * strip_bytes;
        const std::byte* parent = column + from * p_.beam_stride();
        if (!is_saving) {
          std::memcpy(column + to * p_.beam_stride(), is_saved ? spare : parent, bytes);
        } else if (is_saved) {
          std::memcpy(spare, parent, bytes);
        }
      }
    }
  }

  const Reorder& p_;
  int64_t first_beam_;
  std::vector<Copy> copies_;
  Region all_;
};

// What moving an entry costs, in bytes copied, going by the first few. Waking threads for a few positions
// would take longer than moving them.
int64_t cost_of_entry(const Reorder& p) {
  constexpr int64_t kSampled = 256, kCostOfSlice = 32;
  const int64_t entries = std::min(p.entries(), kSampled);
  int64_t positions = 0;
  for (int64_t entry = 0; entry < entries; ++entry) {
    const Reorder::Example moves = p.example(entry / p.sources);
    for (int32_t beam = 0; beam < p.beams; ++beam) {
      const Move move = moves.move(entry % p.sources, beam);
      if (!move.is_empty()) positions += move.stop - move.start;
    }
  }
  const int64_t position = p.planes() * p.slices * (p.slice_bytes + kCostOfSlice) / p.positions;
  return p.beams * kCostOfSlice + positions * position / entries;
}

}  // namespace

void run(const Reorder& p, const ThreadPool& pool) {
  const int64_t entries = p.entries(), cost = cost_of_entry(p);
  if (take_path("cpu.reorder.tiny", has_tiny_rows(p))) return reorder_tiny(p, cost, pool);
  if (take_path("cpu.reorder.narrow", has_narrow_rows(p))) return reorder_narrow(p, cost, pool);
  pool.for_ranges(entries, cost, [&](int64_t begin, int64_t end) {
    for (int64_t entry = begin; entry < end; ++entry) {
      Assignment(p, entry / p.sources, entry % p.sources).run(pool.within(entries));
    }
  });
}

}  // namespace gatherops
