// Several bisections advance in step and without branches, so that their loads overlap.
#include "base/cpu/buffer.h"
#include "base/cpu/thread_pool.h"
#include "base/paths.h"
#include "ops/search/problem.h"

namespace gatherops {
namespace {

constexpr int kTogether = 8;
constexpr int kStepCost = 16;  // as bytes copied

// `key_at(i)` gives the key of the table's element i.
template <class Key, class KeyAt>
void search_row(const Search& p, KeyAt key_at, const Key* queries, int64_t count, int32_t* places) {
  const KeyCodec<Key> codec(p.type, false);
  const int levels = p.levels();
  for (int64_t first = 0; first < count; first += kTogether) {
    Bisection<Key> searches[kTogether];
    for (int i = 0; i < kTogether; ++i)
      searches[i] = {p, codec.encode(queries[std::min(first + i, count - 1)])};
    for (int level = 0; level < levels; ++level) {
      for (Bisection<Key>& search : searches) search.step(key_at(search.middle()));
    }
    for (int i = 0; i < std::min<int64_t>(kTogether, count - first); ++i) {
      places[first + i] = searches[i].place(p);
    }
  }
}

template <class Key>
void search_range(const Search& p, int64_t begin, int64_t end) {
  const KeyCodec<Key> codec(p.type, false);
  // With many queries it pays to turn the table into keys once, and not at every probe.
  const bool encodes_first = take_path("search.encoded_table", p.n <= std::min(p.m, end - begin));
  if (!encodes_first) note_path("search.raw_table");
  const CpuBuffer<Key> buffer(encodes_first ? p.n : 0);
  for_row_parts(begin, end, p.m, [&](int64_t entry, int64_t first, int64_t last) {
    const Key* table = reinterpret_cast<const Key*>(p.table.data) + p.table.map(entry) * p.n;
    const Key* queries = reinterpret_cast<const Key*>(p.queries.data) + p.queries.map(entry) * p.m + first;
    int32_t* places = p.places + entry * p.m + first;
    if (encodes_first) {
      Key* keys = buffer.data();
      std::transform(table, table + p.n, keys, [=](Key bits) { return codec.encode(bits); });
      search_row(p, [=](uint32_t i) { return keys[i]; }, queries, last - first, places);
    } else {
      search_row(p, [=](uint32_t i) { return codec.encode(table[i]); }, queries, last - first, places);
    }
  });
}

}  // namespace

void run(const Search& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    pool.for_ranges(p.batch * p.m, kStepCost * p.levels(),
                    [&](int64_t begin, int64_t end) { search_range<Key>(p, begin, end); });
  });
}

}  // namespace gatherops
