// Rough times of the ways to walk a trellis, in nanoseconds. Taking the cheapest way, rather than switching
// at fixed sizes, keeps the time continuous in steps, sources, beams and paths.
#pragma once

#include <algorithm>

#include "beam/problem.h"

namespace gatherops::beam {

constexpr double kLaunchCost = 3000;

// Finding the entrances from the composed chunks, which is a much smaller problem.
constexpr double kEntrancesCost = 5000;

// One step of one thread: loading it to shared memory and walking it there, or a dependent load.
constexpr double kOnChipStepCost = 200, kCachedStepCost = 250, kUncachedStepCost = 650;

// Moving one parent, id or score to or from device memory.
constexpr double kElementCost = 0.0016;

// Prefetches by paths cover a step's parents unless there are this many beams for each path.
constexpr int kSparsePaths = 4;

struct Costs {
  double sources;  // of the whole batch
  int64_t steps, beams, paths;

  Costs(const Trellis& trellis, int64_t paths)
      : sources(trellis.batch * trellis.sources), steps(trellis.steps), beams(trellis.beams), paths(paths) {}

  double pass(int64_t lanes) const { return sources * steps * lanes * kElementCost; }

  double on_chip(int64_t chunk_steps) const {
    return kLaunchCost + std::max(chunk_steps * kOnChipStepCost, 2 * pass(beams) + pass(paths));
  }

  double whole_walk() const { return walk(steps); }

  double chunked_walk() const {
    const double compose = kLaunchCost + std::max(kBeamChunkSteps * kCachedStepCost, pass(beams));
    return compose + kEntrancesCost + walk(kBeamChunkSteps);
  }

  bool prefers_chunks() const { return steps > kBeamChunkSteps && chunked_walk() < whole_walk(); }
  double off_chip() const { return prefers_chunks() ? chunked_walk() : whole_walk(); }

 private:
  double walk(int64_t chunk_steps) const {
    const double step = paths * kSparsePaths > beams ? kCachedStepCost : kUncachedStepCost;
    return kLaunchCost + std::max(chunk_steps * step, 3 * pass(paths));
  }
};

}  // namespace gatherops::beam
