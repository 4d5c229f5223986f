// multiplex and its transpose. There are picks.limit inputs of `rows` >= picks.count rows each. They are
// separate arrays [entries, rows, slice_bytes] or, if `stacked`, one [entries, picks.limit, rows,
// slice_bytes].
#pragma once

#include <vector>

#include "base/elements.h"
#include "base/picks.h"

namespace gatherops {

// out[b, r] = inputs[picks(b, r)][b, r], or the fill where that picks nothing.
struct Multiplex {
  int64_t batch;
  Picks picks;
  int64_t rows;
  int64_t slice_bytes;
  bool stacked;
  std::vector<Batched> inputs;  // under vmap, each has a map of its own
  Fill fill;
  std::byte* out;  // [batch, picks.count, slice_bytes]
};

// outs[picks(b, r)][b, r] = updates[b, r], and zero elsewhere. Each of `outs` has `batch` entries.
struct Demultiplex {
  int64_t batch;
  Picks picks;
  int64_t rows;
  int64_t slice_bytes;
  bool stacked;
  Batched updates;  // [entries, picks.count, slice_bytes]
  std::vector<std::byte*> outs;
};

void run(const Multiplex&, const ThreadPool&);
void run(const Multiplex&, Stream);
void run(const Demultiplex&, const ThreadPool&);
void run(const Demultiplex&, Stream);

}  // namespace gatherops
