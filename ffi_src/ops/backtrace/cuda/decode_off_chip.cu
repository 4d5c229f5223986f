// beam_search_decode for any size, as a stream compaction of each path. It finds each source's last step,
// sorts its slots by score, traces the paths in that order (gather_tree.cu), counts the tokens that each
// chunk keeps, scans the counts, and writes. Parents are read up to three times, ids twice, and scores once.
#include "engines/scan/cuda/offsets.cuh"
#include "ops/backtrace/cuda/off_chip.cuh"
#include "ops/backtrace/cuda/tokens.cuh"
#include "ops/backtrace/plan.h"

namespace gatherops::beam {
namespace {

__device__ PathEnd end_of(const DecodedPaths& paths, int64_t row, int64_t beams, int path) {
  const int length = paths.lengths[row];
  return {length, length > 0 ? paths.order[row * beams + path] : kLost};
}

// Raises `lengths`, which start at zero. A thread for each slot of each chunk looks for a live step.
__global__ void __launch_bounds__(kWalkThreads)
    find_lengths(const __grid_constant__ BeamDecode p, WalkGrid grid, int32_t* lengths) {
  const Trellis& trellis = p.trellis;
  const auto [entry, source, chunk, slot] = grid.place();
  const int64_t row = entry * trellis.sources + source, parents_entry = map_entry(trellis.parents_map, entry);
  const int num_steps = clamp(read_or(p.num_steps, row, trellis.steps), 0, trellis.steps);
  const auto is_live = [&](int step) {
    return trellis.is_slot(trellis.parents[trellis.offset(parents_entry, step, source) + slot]);
  };

  // To spare atomics, a thread does nothing if the step above its chunk is live or its neighbour will do.
  const int above = grid.chunks.top(chunk) + 1, bottom = above - grid.chunks.steps_in(chunk);
  int length = above < num_steps && is_live(above) ? 0 : min(above, num_steps);
  while (length > bottom && !is_live(length - 1)) --length;
  if (length <= bottom) length = 0;
  const int neighbour = __shfl_up_sync(kAllLanes, length, 1);
  if (length > (slot > 0 && threadIdx.x % kWarp > 0 ? neighbour : 0)) atomicMax(&lengths[row], length);
}

__global__ void __launch_bounds__(kWalkThreads)
    copy_last_scores(const __grid_constant__ BeamDecode p, WalkGrid grid, const int32_t* lengths, void* out) {
  if (WalkGrid::index() >= grid.size) return;
  const WalkGrid::Place place = grid.place();
  const int step = max(lengths[place.entry * p.trellis.sources + place.source] - 1, 0);
  const Tokens tokens(p, place.entry, step, place.source);
  on_word(p.score_type.bytes, [&]<class Word>(Word) {
    static_cast<Word*>(out)[WalkGrid::index()] = *tokens.scores.from<Word>(0, place.column).address;
  });
}

__global__ void __launch_bounds__(kWalkThreads, kWalkBlocks)
    count_tokens(const __grid_constant__ BeamDecode p, Trace trace, DecodedPaths paths) {
  if (WalkGrid::index() >= trace.grid.size) return;
  const WalkGrid::Place place = trace.grid.place();
  const int64_t row = place.entry * p.trellis.sources + place.source, beams = p.trellis.beams;
  const Tokens tokens(p, place.entry, trace.grid.chunks.top(place.chunk), place.source);
  const ChunkSummary summary =
      summarise(p, trace.walk(p.trellis, place, end_of(paths, row, beams, place.column)), tokens);
  paths.kept[(row * beams + place.column) * trace.grid.chunks.count + place.chunk] = summary.kept;
  if (place.chunk == 0) paths.hypotheses[row * beams + place.column] = summary.stays_live;
}

// `hypotheses` and `kept` are the running sums of those in `paths`; `kept` is null if there is one chunk.
__global__ void __launch_bounds__(kWalkThreads)
    write_hypotheses(const __grid_constant__ BeamDecode p, Trace trace, DecodedPaths paths,
                     Offsets hypotheses, Offsets kept) {
  const WalkGrid::Place place = trace.grid.place();
  const Chunks chunks = trace.grid.chunks;
  const int64_t row = place.entry * p.trellis.sources + place.source, beams = p.trellis.beams;
  const int64_t path = row * beams + place.column, before = hypotheses(row, place.column);
  const bool is_hypothesis = paths.hypotheses[path] && place.chunk < chunks.count;

  // Paths that are no hypothesis are all alike, and take the rows from the last one up.
  const int64_t result_row = row * beams + (is_hypothesis ? before : beams - 1 - (place.column - before));
  const int kept_so_far = !is_hypothesis ? 0 : kept.data ? kept(path, place.chunk + 1) : paths.kept[path];
  if (place.chunk == chunks.count - 1) p.lengths[result_row] = kept_so_far;
  const PathEnd end = is_hypothesis ? end_of(paths, row, beams, place.column) : PathEnd{0, kLost};
  const Tokens tokens(p, place.entry, chunks.top(place.chunk), place.source);
  write_tokens(p, trace.walk(p.trellis, place, end), tokens, chunks.size, result_row, kept_so_far);
}

}  // namespace

void decode_off_chip(const BeamDecode& p, Stream stream) {
  const Trellis& trellis = p.trellis;
  const int64_t rows = trellis.batch * trellis.sources, beams = trellis.beams;
  const WalkGrid chunk_slots(trellis, chunk_steps_for(trellis.steps), beams),
      last_slots(trellis, trellis.steps, beams);
  const auto carve = [&](Workspace w, bool frugal) {
    return DecodeScratch(w, rows, trellis.steps, beams, frugal);
  };
  const DecodeScratch scratch = carve(p.scratch, !p.scratch.fits([&](Workspace& w) { carve(w, false); }));
  const DecodedPaths& paths = scratch.paths;

  check(cudaMemsetAsync(paths.lengths, 0, rows * sizeof(int32_t), stream));
  launch(find_lengths, WalkGrid::cover(chunk_slots.size), stream, p, chunk_slots, paths.lengths);
  launch(copy_last_scores, WalkGrid::cover(last_slots.size), stream, p, last_slots, paths.lengths,
         scratch.last_scores);
  run(Sort{rows, beams, 1, p.score_type, /*descending=*/true, scratch.last_scores, nullptr, paths.order,
           scratch.sort},
      stream);

  const int64_t per_path[] = {rows, beams}, per_source[] = {rows, 1};
  const Trace trace = trace_paths({.trellis = trellis,
                                   .paths = beams,
                                   .lengths = {{paths.lengths}, BatchMap(per_path, per_source)},
                                   .slots = {{paths.order}},
                                   .scratch = scratch.trace},
                                  kDecodeWork, stream);
  launch(count_tokens, WalkGrid::cover(trace.grid.size), stream, p, trace, paths);
  const int chunks = trace.grid.chunks.count;
  const Offsets hypotheses =
      offsets_of({{paths.hypotheses}, rows, {}, beams, beams, scratch.hypothesis_scan}, stream);
  const Counts tokens{{paths.kept}, rows * beams, {}, chunks, trellis.steps, scratch.kept_scan};
  const Offsets kept = chunks > 1 ? offsets_of(tokens, stream) : Offsets{};
  launch(write_hypotheses, WalkGrid::cover(trace.grid.size), stream, p, trace, paths, hypotheses, kept);
}

}  // namespace gatherops::beam
