// reorder of many entries, or of small ones: a block serves several, with a fixed team of threads for each
// beam.
//
// The teams of an entry walk the words within which its beams change, in step. They load from their parents,
// wait at a barrier, and store. No other block has these words, so any permutation is right in place. What
// changes is written once, and the moves are read once for each plane.
#include "ops/reorder/cuda/kernels.cuh"
#include "ops/reorder/plan.h"

namespace gatherops {
namespace {

using By = Divisor<uint32_t>;

struct Teams {
  uint32_t units, all_units;  // of a block, and of the problem
  By turns, team, beams, entries, sources, outer;
};

// The positions within which the beams of an entry change.
struct Span {
  int32_t start, stop;
};

template <class Word>
__global__ void __launch_bounds__(Reorder::kMaxBeams)
    teams_kernel(const __grid_constant__ Reorder p, const __grid_constant__ Teams teams) {
  constexpr int kBytes = sizeof(Word), kItems = TeamsPlan::kItems;
  extern __shared__ Span spans[];  // [units]

  const uint32_t row = teams.team.quotient(threadIdx.x), member = teams.team.remainder(threadIdx.x);
  const uint32_t listed = teams.beams.quotient(row), beam = teams.beams.remainder(row);
  const uint32_t unit = teams.turns.quotient(blockIdx.x) * teams.units + listed;
  const bool is_active = listed < teams.units && unit < teams.all_units;
  const uint32_t plane = is_active ? teams.entries.quotient(unit) : 0, entry = teams.entries.remainder(unit);
  const uint32_t example = teams.sources.quotient(entry), source = teams.sources.remainder(entry);
  const Move move = is_active ? p.move(example, source, beam) : Move{};

  // Where the beams of an entry have the same bounds, each knows the span by itself.
  Span span{move.start, move.stop};
  if (p.start.beam_stride || p.stop.beam_stride) {
    if (threadIdx.x < teams.units) spans[threadIdx.x] = {p.positions, 0};
    __syncthreads();
    if (!move.is_empty() && member == 0) {
      atomicMin(&spans[listed].start, move.start);
      atomicMax(&spans[listed].stop, move.stop);
    }
    __syncthreads();
    if (!move.is_empty()) span = spans[listed];
  }

  // The span's words are numbered slice by slice. Words are aligned, so a move may begin or end inside one.
  const Region all = p.region(span.start, span.stop), changed = p.region(move.start, move.stop);
  const uint32_t first_word = uint32_t(all.first_byte) / kBytes;
  const uint32_t words = (uint32_t(all.last_byte) + kBytes - 1) / kBytes - first_word;
  const uint32_t count = move.is_empty() ? 0 : uint32_t(all.last_slice - all.first_slice) * words;
  std::byte* const own = p.x[teams.outer.quotient(plane)] + teams.outer.remainder(plane) * p.outer_stride() +
                         p.first_beam(example, source) + beam * p.beam_stride();
  const int64_t to_parent = (int64_t{move.parent} - beam) * p.beam_stride();

  const uint32_t team = teams.team.value(), step = teams.turns.value() * kItems * team;
  for (uint32_t first = teams.turns.remainder(blockIdx.x) * kItems * team + member;; first += step) {
    Word items[kItems];
    int32_t slices[kItems], bytes[kItems];  // the slice is -1 where nothing changes
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t index = first + i * team;
      slices[i] = -1;
      if (index >= count) continue;
      const uint32_t below = index < words ? 0 : index / words;
      const int32_t slice = int32_t(all.first_slice) + below,
                    byte = (first_word + index - below * words) * kBytes;
      if (slice < int32_t(changed.first_slice) || slice >= int32_t(changed.last_slice) ||
          byte + kBytes <= int32_t(changed.first_byte) || byte >= int32_t(changed.last_byte)) {
        continue;
      }
      slices[i] = slice, bytes[i] = byte;
      items[i] = *reinterpret_cast<const Word*>(own + to_parent + slice * p.slice_stride() + byte);
    }
    const bool goes_on = __syncthreads_or(first + step < count);
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (slices[i] < 0) continue;
      store(own + slices[i] * p.slice_stride() + bytes[i], items[i], int32_t(changed.first_byte) - bytes[i],
            int32_t(changed.last_byte) - bytes[i]);
    }
    if (!goes_on) return;
  }
}

}  // namespace

void reorder_by_teams(const Reorder& p, int word_bytes, Stream stream) {
  const TeamsPlan plan(p, word_bytes, multiprocessors());
  const Teams teams{uint32_t(plan.units), uint32_t(p.entries() * p.planes()),
                    By(plan.turns),       By(plan.team),
                    By(p.beams),          By(p.entries()),
                    By(p.sources),        By(p.outer)};
  const Grid grid{plan.groups * plan.turns, plan.threads, plan.units * int64_t{sizeof(Span)}};
  with_items<1, 2, 4, 8, 16>(
      word_bytes, [&](auto bytes) { launch(teams_kernel<WordOf<bytes>>, grid, stream, p, teams); });
}

}  // namespace gatherops
