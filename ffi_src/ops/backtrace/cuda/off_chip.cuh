// Walks through parents in global memory, with a thread for each chunk of each path. No size is too large.
#pragma once

#include <algorithm>

#include "ops/backtrace/cuda/walk.cuh"

namespace gatherops::beam {

constexpr int kWalkThreads = 128;
constexpr int kWalkBlocks = 8;  // on one multiprocessor; walks wait for loads, so they need many warps

// While a thread walks, it prefetches a fixed slot of the step this far below. Its neighbours cover the other
// slots, so the chain of dependent loads runs at the latency of L2.
constexpr int kPrefetchSteps = 16;

// The indices of an array [batch, chunks, sources, columns], one for each thread.
class WalkGrid {
 public:
  struct Place {
    int64_t entry, source;
    int chunk, column;
  };

  WalkGrid(const Trellis& trellis, int64_t chunk_steps, int64_t columns)
      : chunks(Chunks::of(trellis.steps, chunk_steps)),
        size(trellis.batch * chunks.count * trellis.sources * columns),
        chunks_(chunks.count),
        sources_(trellis.sources),
        columns_(std::max<int64_t>(columns, 1)) {}

  static Grid cover(int64_t size) { return {ceil_div(size, kWalkThreads), kWalkThreads}; }
  __device__ static int64_t index() { return int64_t{blockIdx.x} * kWalkThreads + threadIdx.x; }

  // Threads beyond the array get an empty chunk.
  __device__ Place place() const {
    if (index() >= size) return {0, 0, chunks.count, 0};
    const uint64_t line = columns_.quotient(index()), plane = sources_.quotient(line);
    return {int64_t(chunks_.quotient(plane)), int64_t(sources_.remainder(line)),
            int(chunks_.remainder(plane)), int(columns_.remainder(index()))};
  }

  Chunks chunks;
  int64_t size;

 private:
  Divisor<uint64_t> chunks_, sources_, columns_;
};

class GlobalParents {
 public:
  __device__ GlobalParents(const Trellis& trellis, Chunks chunks, WalkGrid::Place place)
      : parents_(StepView::of_parents(trellis, place.entry, chunks.top(place.chunk), place.source)),
        limit_(slot_limit(trellis)),
        column_(place.column),
        prefetched_steps_(column_ < trellis.beams ? chunks.steps_in(place.chunk) : 0) {
    parents_.prefetch(1, min(prefetched_steps_, kPrefetchSteps), column_);
  }

  template <class F>
  __device__ void descend(int i, F f) const {
    parents_.prefetch(i + kPrefetchSteps, min(i + kPrefetchSteps + kUnroll, prefetched_steps_), column_);
    on_word(parents_.bytes, [&]<class Word>(Word) {
      f([cursor = parents_.from<Word>(i), limit = limit_](int slot) mutable {
        const Word* line = cursor.take();
        const Word parent = slot >= 0 ? __ldg(line + slot) : 0;
        return parent < limit ? int(parent) : kLost;
      });
    });
  }

 private:
  StepView parents_;
  unsigned limit_;
  int column_, prefetched_steps_;
};

// Paths that are ready to be walked, all chunks at once.
struct Trace {
  WalkGrid grid;             // a column is a path
  const int32_t* entrances;  // the slot in which each path enters each chunk; null if there is one chunk

  __device__ Walk<GlobalParents> walk(const Trellis& trellis, WalkGrid::Place place, PathEnd end) const {
    if (entrances && place.chunk < grid.chunks.entered(end.length)) end.slot = entrances[WalkGrid::index()];
    return Walk(GlobalParents(trellis, grid.chunks, place), grid.chunks, place.chunk, end);
  }
};

// Decides whether to divide the steps into chunks, and finds the entrances if so. It ignores the ids, the pad
// and the result. `work` is as in plan.h.
Trace trace_paths(const GatherTree& p, double work, Stream stream);

}  // namespace gatherops::beam
