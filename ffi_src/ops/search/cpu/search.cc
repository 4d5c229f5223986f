// Several bisections advance in step, so that their loads overlap. XLA's own loop is faster on a CPU, so
// accelerate does not choose this kernel.
#include "base/cpu/thread_pool.h"
#include "ops/search/problem.h"

namespace gatherops {
namespace {

constexpr int kTogether = 8;
constexpr int kStepCost = 16;  // as bytes copied

template <class Key>
void search_entry(const Search& p, int64_t entry, int64_t begin, int64_t end) {
  const KeyCodec<Key> codec(p.type, false);
  const Key* table = reinterpret_cast<const Key*>(p.table.data) + p.table.map(entry) * p.n;
  const Key* queries = reinterpret_cast<const Key*>(p.queries.data) + p.queries.map(entry) * p.m;
  for (int64_t first = begin; first < end; first += kTogether) {
    const int count = std::min<int64_t>(kTogether, end - first);
    Bisection<Key> searches[kTogether];
    for (int i = 0; i < count; ++i) searches[i] = {p, codec.encode(queries[first + i])};
    for (int level = p.levels(); level > 0; --level) {
      for (int i = 0; i < count; ++i) searches[i].step(codec.encode(table[searches[i].middle()]));
    }
    for (int i = 0; i < count; ++i) p.places[entry * p.m + first + i] = searches[i].place(p);
  }
}

}  // namespace

void run(const Search& p, const ThreadPool& pool) {
  with_word(p.type.bytes, [&]<class Key>(Key) {
    pool.for_ranges(p.batch * p.m, kStepCost * p.levels(), [&](int64_t begin, int64_t end) {
      for_row_parts(begin, end, p.m, [&](int64_t entry, int64_t first, int64_t last) {
        search_entry<Key>(p, entry, first, last);
      });
    });
  });
}

}  // namespace gatherops
