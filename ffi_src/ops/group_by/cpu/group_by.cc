// group_by on the CPU: a counting sort, which reads the ids twice, or a radix sort where the counters would
// outweigh the ids.
#include <atomic>

#include "base/cpu/buffer.h"
#include "engines/copy/cpu/slices.h"
#include "engines/rank/cpu/histograms.h"
#include "engines/rank/cpu/radix.h"
#include "ops/group_by/problem.h"

namespace gatherops {
namespace {

// Each group is a stream of writes to `order`; with more of them than this, every write misses the cache.
constexpr int64_t kMaxCountedGroups = 1 << 16;
// More counters than this for each id take more memory than sorting the ids.
constexpr int64_t kMaxGroupsPerId = 4;

// Calls visit(i, group) for the ids [begin, end) of a row.
template <class Visit>
void for_groups(const GroupBy p, int64_t row, int64_t begin, int64_t end, Visit visit) {
  if (p.ids.is_int32()) {
    const uint32_t* ids = static_cast<const uint32_t*>(p.ids.data) + row * p.n;
    // Negative ids read as 2^31 or more, so they too join the last group.
    for (int64_t i = begin; i < end; ++i) visit(i, std::min<uint32_t>(ids[i], p.groups));
  } else {
    for (int64_t i = begin; i < end; ++i) visit(i, std::min<uint64_t>(p.ids[row * p.n + i], p.groups));
  }
}

void group_by_counting(const GroupBy& p, int64_t first_row, int64_t last_row, const ThreadPool& pool) {
  Histograms histograms(p.n, p.groups + 1, pool);
  for (int64_t row = first_row; row < last_row; ++row) {
    int32_t *order = p.order + row * p.n, *inverse = p.inverse + row * p.n;
    histograms.clear();
    histograms.for_chunks([&](int64_t begin, int64_t end, uint32_t* counts) {
      for_groups(p, row, begin, end, [=](int64_t, uint32_t group) { ++counts[group]; });
    });
    histograms.write_sizes(p.groups, p.sizes + row * p.groups);
    histograms.counts_to_places();
    histograms.for_chunks([&](int64_t begin, int64_t end, uint32_t* places) {
      for_groups(p, row, begin, end, [=](int64_t i, uint32_t group) {
        const uint32_t place = places[group]++;
        inverse[i] = place;
        store_in_bin(order + place, int32_t(i));
      });
    });
  }
}

// Only the groups at the two ends of the items can go on in another thread's.
void add_sizes(const NarrowItem* sorted, int64_t count, int64_t groups, int32_t* sizes) {
  const auto add_run = [&](uint32_t group) {
    const auto [begin, end] = std::equal_range(sorted, sorted + count, NarrowItem(group, 0),
                                               [](NarrowItem a, NarrowItem b) { return a.key() < b.key(); });
    if (group < groups) std::atomic_ref(sizes[group]).fetch_add(end - begin, std::memory_order_relaxed);
    if (begin == sorted) sorted = end;
    count -= end - begin;
  };
  if (count > 0) add_run(sorted[0].key());
  if (count > 0) add_run(sorted[count - 1].key());
  for (int64_t i = 0; i < count; ++i) ++sizes[sorted[i].key()];
}

void group_by_sorting(const GroupBy& p, int64_t first_row, int64_t last_row, const ThreadPool& pool) {
  const CpuBuffer<NarrowItem> scratch(sort_scratch_items(p.n));
  for (int64_t row = first_row; row < last_row; ++row) {
    int32_t *order = p.order + row * p.n, *inverse = p.inverse + row * p.n, *sizes = p.sizes + row * p.groups;
    zero_bytes(pool, reinterpret_cast<std::byte*>(sizes), p.groups * sizeof *sizes);
    const auto read = [&](int64_t first, int64_t count, NarrowItem* items) {
      for_groups(p, row, first, first + count,
                 [=](int64_t i, uint32_t group) { items[i - first] = {group, uint32_t(i)}; });
    };
    const auto write = [&](int64_t first, int64_t count, const NarrowItem* sorted) {
      for (int64_t i = 0; i < count; ++i) {
        order[first + i] = sorted[i].index();
        inverse[sorted[i].index()] = first + i;
      }
      add_sizes(sorted, count, p.groups, sizes);
    };
    sort_stream(read, write, p.n, scratch.data(), pool);
  }
}

}  // namespace

void run(const GroupBy& p, const ThreadPool& pool) {
  const bool counting =
      take_path("cpu.group_by.counting", p.groups <= std::min(kMaxCountedGroups, kMaxGroupsPerId * p.n));
  if (!counting) note_path("cpu.group_by.sort");
  const int64_t row_cost =
      p.n * (counting ? Histograms::kItemCost : kSortItemCost) + p.groups * sizeof(int32_t);
  pool.for_ranges(p.rows, row_cost, [&](int64_t begin, int64_t end) {
    (counting ? group_by_counting : group_by_sorting)(p, begin, end, pool.within(p.rows));
  });
}

}  // namespace gatherops
