// The costs and the scratch of the CUDA backtraces. A row is one source of one entry.
#pragma once

#include "engines/scan/counts.h"
#include "ops/backtrace/problem.h"
#include "ops/sort/problem.h"

namespace gatherops::beam {

// Where a trellis does not fit on chip, this many steps are composed into one, level by level.
constexpr int chunk_steps_for(int64_t steps) { return steps <= 128 ? 8 : 16; }

// The costs below are rough times in nanoseconds. Taking the cheapest way, rather than switching at fixed
// sizes, keeps the time continuous in steps, sources, beams and paths.
constexpr double kLaunchCost = 2000;

// One step of one thread in global memory, which is a dependent load.
constexpr double kCachedStepCost = 300, kUncachedStepCost = 550;

// One step on chip takes at least kOnChipStepCost. It takes longer with many threads, and longer still if
// a step has so few columns that a warp's accesses scatter.
constexpr double kOnChipStepCost = 100, kThreadStepCost = 0.3, kScatterStepCost = 1;

// Finding the entrances from the composed chunks, which is a much smaller problem.
constexpr double kEntrancesCost = 4000;

// Moving one parent, id or score to or from device memory.
constexpr double kElementCost = 0.0016;

// Prefetches by paths cover a step's parents unless there are this many beams for each path.
constexpr int kSparsePaths = 4;

// A decode walks its paths twice, and writes more.
constexpr double kGatherWork = 1, kDecodeWork = 2.5;

// For a decode: ranking one pair of paths on chip, and sorting and scanning off chip.
constexpr double kPairCost = 0.06, kSortAndScanCost = 12000;

struct Costs {
  double sources;  // of the whole batch
  int64_t steps, beams, paths;
  double work;  // what is done along the paths, relative to a gather_tree

  Costs(const Trellis& trellis, int64_t paths, double work)
      : sources(trellis.batch * trellis.sources),
        steps(trellis.steps),
        beams(trellis.beams),
        paths(paths),
        work(work) {}

  double on_chip(int chunk_steps, int threads, int width) const {
    const double step = std::max(kOnChipStepCost, threads * (kThreadStepCost + kScatterStepCost / width));
    return work * (kLaunchCost + std::max(chunk_steps * step, pass(beams) + 2 * pass(paths)));
  }

  bool prefers_chunks() const { return steps > chunk_steps_for(steps) && chunked_walk() < walk(steps); }
  double off_chip() const { return prefers_chunks() ? chunked_walk() : walk(steps); }

 private:
  double pass(int64_t columns) const { return sources * steps * columns * kElementCost; }

  double walk(int64_t chunk_steps) const {
    const double step = paths * kSparsePaths > beams ? kCachedStepCost : kUncachedStepCost;
    return work * (kLaunchCost + std::max(chunk_steps * step, 3 * pass(paths)));
  }

  double chunked_walk() const {
    const int chunk_steps = chunk_steps_for(steps);
    const double compose = kLaunchCost + std::max(chunk_steps * kCachedStepCost, 2 * pass(beams));
    return compose + kEntrancesCost + walk(chunk_steps);
  }
};

// The gather_tree in which a step stands for a chunk. Its ids are the slots, so its result is the entrances.
struct Level {
  int32_t *parents, *ids;    // [batch, chunks, sources, beams]
  int32_t *lengths, *slots;  // [batch, sources, paths]
  int32_t* entrances;        // [batch, chunks, sources, paths]

  Level(Workspace& w, int64_t rows, int64_t chunks, int64_t beams, int64_t paths)
      : parents(w.take<int32_t>(rows * chunks * beams)),
        ids(w.take<int32_t>(rows * chunks * beams)),
        lengths(w.take<int32_t>(rows * paths)),
        slots(w.take<int32_t>(rows * paths)),
        entrances(w.take<int32_t>(rows * chunks * paths)) {}
};

// Without room for a level, a thread walks a whole path.
inline ScratchSize gather_tree_scratch(int64_t steps, int64_t beams, int64_t paths) {
  const auto carve = [&](Workspace& w) {
    while (steps > chunk_steps_for(steps)) {
      steps = ceil_div(steps, chunk_steps_for(steps));
      Level(w, 1, steps, beams, paths);
    }
  };
  return {0, Workspace::measure(carve)};
}

// Path r of a source ends in slot order[r] of step lengths - 1.
struct DecodedPaths {
  int32_t* lengths;     // [rows]
  int32_t* order;       // [rows, beams]
  int32_t* hypotheses;  // [rows, beams]: whether the path is one
  int32_t* kept;        // [rows, beams, chunks]: the number of tokens kept
};

// The frugal plan has the least scratch for each stage, and so walks each path as one chunk.
struct DecodeScratch {
  DecodedPaths paths;
  void* last_scores;                            // [rows, beams]
  Workspace sort;                               // is used first, and overlaps the three below
  Workspace trace, hypothesis_scan, kept_scan;  // `kept` is scanned only if there are several chunks

  DecodeScratch(Workspace& w, int64_t rows, int64_t steps, int64_t beams, bool frugal) {
    const auto take = [&](Workspace& from, int64_t count, ScratchSize size) {
      const int64_t bytes = count * (frugal ? size.least : size.preferred);
      return Workspace(from.take<std::byte>(bytes), bytes);
    };
    const int64_t chunks = frugal ? 1 : ceil_div(steps, chunk_steps_for(steps)), slots = rows * beams;
    paths = {w.take<int32_t>(rows), w.take<int32_t>(slots), w.take<int32_t>(slots),
             w.take<int32_t>(slots * chunks)};
    last_scores = w.take<uint64_t>(slots);
    for (int key_bytes : {1, 2, 4, 8})
      take(sort = w, rows, Sort::scratch_size(beams, key_bytes, true, /*interleaved=*/false));
    sort = w;
    trace = take(w, rows, gather_tree_scratch(steps, beams, beams));
    hypothesis_scan = take(w, rows, Counts::scratch_size(beams, beams));
    if (chunks > 1) kept_scan = take(w, slots, Counts::scratch_size(chunks, steps));
  }
};

// A block decodes a source of up to this many beams, and has room on every GPU for this many slots in all.
constexpr int kMaxOnChipBeams = 512, kSlotsThatAlwaysFit = 8192;

inline ScratchSize decode_scratch(int64_t steps, int64_t beams) {
  if (steps == 0) return {};
  const auto bytes = [&](bool frugal) {
    return Workspace::measure([&](Workspace& w) { DecodeScratch(w, 1, steps, beams, frugal); });
  };
  return {beams <= kMaxOnChipBeams && steps * beams <= kSlotsThatAlwaysFit ? 0 : bytes(true), bytes(false)};
}

}  // namespace gatherops::beam
