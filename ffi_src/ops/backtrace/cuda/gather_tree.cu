// gather_tree by composing parent maps (walk.cuh). Ids are read only along the paths, and the result is
// written once. The way that costs.h rates cheapest is taken:
//   few_steps    A thread follows one short path in global memory.
//   on_chip      A block reads its sources' parents once, into shared memory, and does pointer jumping.
//   chunks       Reduce-then-scan, which reads the parents twice. Each chunk becomes one step of a smaller
//                gather_tree, whose result says where the paths enter the chunks.
//   whole_paths  A thread follows one path of any length. It needs no scratch.
#include "base/paths.h"
#include "ops/backtrace/cuda/costs.h"
#include "ops/backtrace/cuda/off_chip.cuh"
#include "ops/backtrace/cuda/on_chip.cuh"

namespace gatherops {
namespace beam {
namespace {

constexpr int kMaxThreads = 1024;

// A block takes neighbouring sources until it has this many columns, which makes its loads whole cache lines.
constexpr int kFullWidth = 32;

// Up to this many steps, setting up a general walk takes longer than walking.
constexpr int kMaxFewSteps = 8;

// For int32 parents, no vmap, and neither lengths nor slots. A thread for each of a step's `columns` slots.
template <class Id>
__global__ void __launch_bounds__(kWalkThreads)
    walk_few_steps(const Id* __restrict__ ids, const int32_t* __restrict__ parents, Id* out, Id pad,
                   int steps, int columns, Divisor<uint32_t> beams) {
  const int column = WalkGrid::index(), slot_zero = beams.quotient(column) * beams.value();
  if (column >= columns) return;
#pragma unroll 1
  for (int step = 0; step < steps - 1; ++step) {
    prefetch_l2(ids + step * columns + column);
    if (step > 0) prefetch_l2(parents + step * columns + column);
  }
  unsigned slot = column - slot_zero;
#pragma unroll 1
  for (int at = (steps - 1) * columns; at >= 0; at -= columns) {
    const bool is_live = slot < beams.value();
    const Id id = is_live ? ids[at + slot_zero + slot] : pad;
    if (is_live && at > 0) slot = parents[at + slot_zero + slot];
    out[at + column] = id;
  }
}

__global__ void __launch_bounds__(kMaxThreads)
    gather_tree_on_chip(const __grid_constant__ GatherTree p, BlockShape shape, int group,
                        Divisor<uint32_t> groups) {
  extern __shared__ Column shared[];
  const Trellis& trellis = p.trellis;
  const int64_t entry = groups.quotient(blockIdx.x),
                first_source = int64_t{groups.remainder(blockIdx.x)} * group;
  const int sources = min(int64_t{group}, trellis.sources - first_source);
  const int beams = trellis.beams, paths = p.paths;
  const OnChipTrellis chip(shape, shared);
  chip.load(trellis, entry, first_source, sources * beams);

  const StepView ids(p.ids.data, p.ids.map, p.id_bytes, trellis, entry, chip.top, first_source);

  const int source = chip.x / paths, path = chip.x % paths;
  PathEnd end{0, kLost};
  if (source < sources) end = path_end(p, entry, first_source + source, path);
  if (end.slot >= 0) end.slot += source * beams;
  __syncthreads();

  const auto walk = chip.walk(end);
  if (source < sources) write_path(p, walk, ids, entry, chip.top, first_source + source, path);
}

// A thread for each slot of each chunk, and after those one for each path, which takes it to a chunk's top.
__global__ void __launch_bounds__(kWalkThreads)
    compose_chunks(const __grid_constant__ GatherTree p, WalkGrid grid, Level level) {
  const Trellis& trellis = p.trellis;
  const int64_t index = WalkGrid::index(), path = index - grid.size;
  if (path >= trellis.batch * trellis.sources * p.paths) return;
  WalkGrid::Place place = grid.place();
  PathEnd end{grid.chunks.steps, place.column};
  if (path >= 0) {
    const int64_t row = path / p.paths;
    place = {row / trellis.sources, row % trellis.sources, 0, int(path % p.paths)};
    end = path_end(p, place.entry, place.source, place.column);
    level.lengths[path] = place.chunk = grid.chunks.entered(end.length);
  } else {
    level.ids[index] = place.column;
  }
  const int slot = Walk(GlobalParents(trellis, grid.chunks, place), grid.chunks, place.chunk, end).leave();
  (path >= 0 ? level.slots[path] : level.parents[index]) = slot;
}

__global__ void __launch_bounds__(kWalkThreads, kWalkBlocks)
    write_paths(const __grid_constant__ GatherTree p, Trace trace) {
  if (WalkGrid::index() >= trace.grid.size) return;
  const auto [entry, source, chunk, path] = trace.grid.place();
  const int top = trace.grid.chunks.top(chunk);
  const StepView ids(p.ids.data, p.ids.map, p.id_bytes, p.trellis, entry, top, source);
  const auto walk = trace.walk(p.trellis, {entry, source, chunk, path}, path_end(p, entry, source, path));
  write_path(p, walk, ids, entry, top, source, path);
}

bool run_few_steps(const GatherTree& p, Stream stream) {
  const Trellis& trellis = p.trellis;
  const int64_t columns = trellis.sources * trellis.beams;
  const bool is_plain =
      trellis.batch == 1 && trellis.parents.is_int32() && !p.lengths.values.data && !p.slots.values.data;
  if (!take_path("gather_tree.few_steps",
                 is_plain && trellis.steps <= kMaxFewSteps && columns <= INT32_MAX / kMaxFewSteps))
    return false;
  with_word(p.id_bytes, [&]<class Id>(Id) {
    launch(walk_few_steps<Id>, WalkGrid::cover(columns), stream, reinterpret_cast<const Id*>(p.ids.data),
           static_cast<const int32_t*>(trellis.parents.data), reinterpret_cast<Id*>(p.out), Id(p.pad),
           int(trellis.steps), int(columns), Divisor<uint32_t>(trellis.beams));
  });
  return true;
}

bool run_on_chip(const GatherTree& p, Stream stream) {
  const Trellis& trellis = p.trellis;
  const int64_t columns = std::max(trellis.beams, p.paths), sources = trellis.batch * trellis.sources;
  if (columns > kMaxThreads) return false;
  const int processors = multiprocessors(), capacity = max_shared_bytes();
  int group = std::min({ceil_div(sources, processors), ceil_div(kFullWidth, columns), trellis.sources});
  BlockShape shape = BlockShape::of(trellis.steps, group * columns, kMaxThreads);
  while (group > 1 && shape.shared_bytes() > capacity) {
    group /= 2;
    shape = BlockShape::of(trellis.steps, group * columns, kMaxThreads);
  }
  const int64_t groups = ceil_div(trellis.sources, group);
  const Costs costs(trellis, p.paths, kGatherWork);
  const bool fits = shape.shared_bytes() <= capacity && trellis.batch * groups <= INT32_MAX;
  if (!take_path("gather_tree.on_chip",
                 fits && costs.on_chip(shape.chunks.size, shape.threads(), shape.width) < costs.off_chip()))
    return false;
  launch(gather_tree_on_chip, {trellis.batch * groups, shape.threads(), shape.shared_bytes()}, stream, p,
         shape, group, Divisor<uint32_t>(groups));
  return true;
}

}  // namespace

Trace trace_paths(const GatherTree& p, double work, Stream stream) {
  const Trellis& trellis = p.trellis;
  const int64_t rows = trellis.batch * trellis.sources, chunk_steps = chunk_steps_for(trellis.steps);
  const WalkGrid slot_grid(trellis, chunk_steps, trellis.beams), path_grid(trellis, chunk_steps, p.paths);
  const auto carve = [&](Workspace& w) {
    return Level(w, rows, slot_grid.chunks.count, trellis.beams, p.paths);
  };
  Workspace scratch = p.scratch;
  if (!take_path("beam.chunks", Costs(trellis, p.paths, work).prefers_chunks() && scratch.fits(carve))) {
    note_path("beam.whole_paths");
    return {WalkGrid(trellis, trellis.steps, p.paths), nullptr};
  }
  const Level level = carve(scratch);
  launch(compose_chunks, WalkGrid::cover(slot_grid.size + rows * p.paths), stream, p, slot_grid, level);
  const Trellis composed{
      trellis.batch, slot_grid.chunks.count, trellis.sources, trellis.beams, {level.parents}};
  run(GatherTree{.trellis = composed,
                 .paths = p.paths,
                 .lengths = {{level.lengths}},
                 .slots = {{level.slots}},
                 .id_bytes = sizeof(int32_t),
                 .ids = {reinterpret_cast<const std::byte*>(level.ids)},
                 .pad = uint32_t(kLost),
                 .out = reinterpret_cast<std::byte*>(level.entrances),
                 .scratch = scratch},
      stream);
  return {path_grid, level.entrances};
}

}  // namespace beam

void run(const GatherTree& p, Stream stream) {
  if (beam::run_few_steps(p, stream) || beam::run_on_chip(p, stream)) return;
  const beam::Trace trace = beam::trace_paths(p, beam::kGatherWork, stream);
  launch(beam::write_paths, beam::WalkGrid::cover(trace.grid.size), stream, p, trace);
}

}  // namespace gatherops
