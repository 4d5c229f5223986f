// gather_tree by composing parent maps (walk.cuh). Ids are read only along the paths, and the result is
// written once. The way that plan.h rates cheapest is taken:
//   on_chip      A block reads its sources' parents once, into shared memory, and does pointer jumping.
//   chunks       Reduce-then-scan, which reads the parents twice. Each chunk becomes one step of a smaller
//                gather_tree, whose result says where the paths enter the chunks.
//   whole_paths  A thread follows one path of any length. It needs no scratch.
#include "base/paths.h"
#include "ops/backtrace/cuda/off_chip.cuh"
#include "ops/backtrace/cuda/on_chip.cuh"
#include "ops/backtrace/plan.h"

namespace gatherops {
namespace beam {
namespace {

constexpr int kMaxThreads = 1024;

// A block takes neighbouring sources until it has this many columns, which makes its loads whole cache lines.
constexpr int kFullWidth = 32;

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
  if (beam::run_on_chip(p, stream)) return;
  const beam::Trace trace = beam::trace_paths(p, beam::kGatherWork, stream);
  launch(beam::write_paths, beam::WalkGrid::cover(trace.grid.size), stream, p, trace);
}

}  // namespace gatherops
