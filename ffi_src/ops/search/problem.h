// For each query, the place in its entry's table at which the bisection of jnp.searchsorted ends. The table
// need not be sorted: every kernel probes the very elements that JAX probes, so the results agree anyway.
#pragma once

#include <bit>

#include "base/batch_map.h"
#include "base/key_word.h"
#include "base/keys.h"

namespace gatherops {

struct Search {
  int64_t batch;
  int64_t n;  // from 1 to 2^31 - 1
  int64_t m;
  KeyType type;
  bool right;       // whether a query goes behind the elements that equal it
  Batched table;    // [batch, n]
  Batched queries;  // [batch, m]
  int32_t* places;  // [batch, m]

  // How many steps a bisection takes.
  int levels() const { return std::bit_width<uint64_t>(n); }
};

// One query's bisection. Once the interval holds one element, further steps repeat a probe and change
// nothing.
template <class Key>
struct Bisection {
  KeyWord<Key> bound;  // the query lies behind the keys below this
  uint32_t low, high;

  Bisection() = default;
  GATHEROPS_HD Bisection(const Search& p, Key query)
      : bound(KeyWord<Key>{query} + p.right), low(0), high(p.n) {}

  GATHEROPS_HD uint32_t middle() const { return (low + high) / 2; }

  // Takes the key of the element at middle().
  GATHEROPS_HD void step(KeyWord<Key> key) {
    const uint32_t probed = middle();
    low = key < bound ? probed : low;
    high = key < bound ? high : probed;
  }

  // The bound of the largest key wraps to zero on the right side, where that query lies behind everything.
  GATHEROPS_HD int32_t place(const Search& p) const { return p.right && bound == 0 ? p.n : high; }
};

void run(const Search&, const ThreadPool&);
void run(const Search&, Stream);

}  // namespace gatherops
