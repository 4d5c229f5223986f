// beam_search_decode in one launch, where a source's parents fit a block and plan.h favours it. The block
// reads the parents once and does pointer jumping (on_chip.cuh). It walks the paths to count their tokens,
// ranks them by enumeration sort, and walks them again to write, so it reads ids twice and scores once.
#include "base/paths.h"
#include "engines/scan/cuda/block_scan.cuh"
#include "ops/backtrace/cuda/on_chip.cuh"
#include "ops/backtrace/cuda/tokens.cuh"
#include "ops/backtrace/plan.h"

namespace gatherops {
namespace beam {
namespace {

constexpr int kMaxThreads = 1024;

struct Rankings {
  uint64_t keys[kMaxOnChipBeams];
  int kept[kMaxThreads];  // [beams, chunks]: the tokens of each chunk, and then of all that come before it
  int warp_lengths[kMaxThreads / kWarp];
  int16_t ranks[kMaxOnChipBeams];
  bool is_hypothesis[kMaxOnChipBeams];
};

// Scores of every width are moved to the top of 64 bits, which keeps their order.
KeyCodec<uint64_t> widened_codec(KeyType type) {
  return {{8, type.is_signed, type.infinity << (64 - 8 * type.bytes)}, /*descending=*/true};
}

// One more than the last step before `num_steps` that has a live slot. Contains the barrier after the load.
__device__ int live_length(const OnChipTrellis& chip, int num_steps, Rankings& shared) {
  int i = max(chip.top + 1 - num_steps, 0);
  while (i < chip.steps && !chip.is_live(i)) ++i;
  const int warp_length = warp_max(i < chip.steps ? chip.top + 1 - i : 0);
  const int lane = threadIdx.x % kWarp;
  if (lane == 0) shared.warp_lengths[threadIdx.x / kWarp] = warp_length;
  __syncthreads();
  return warp_max(lane < blockDim.x / kWarp ? shared.warp_lengths[lane] : 0);
}

// Paths that are no hypothesis come last.
__device__ int rank_of(int path, int paths, const Rankings& shared) {
  const uint64_t key = shared.keys[path];
  const bool is_hypothesis = shared.is_hypothesis[path];
  int rank = 0;
#pragma unroll 4
  for (int other = 0; other < paths; ++other) {
    const bool sorts_before = shared.keys[other] < key || (shared.keys[other] == key && other < path);
    rank += shared.is_hypothesis[other] == is_hypothesis ? sorts_before : !is_hypothesis;
  }
  return rank;
}

// A block for each source. Path x ends in slot x.
__global__ void __launch_bounds__(kMaxThreads)
    decode_on_chip(const __grid_constant__ BeamDecode p, BlockShape shape, Divisor<uint64_t> sources,
                   KeyCodec<uint64_t> codec) {
  extern __shared__ Column table[];
  __shared__ Rankings shared;
  const Trellis& trellis = p.trellis;
  const int64_t entry = sources.quotient(blockIdx.x), source = sources.remainder(blockIdx.x);
  const int beams = trellis.beams;
  const int64_t num_steps = read_or(p.num_steps, blockIdx.x, trellis.steps);
  const OnChipTrellis chip(shape, table);
  chip.load(trellis, entry, source, beams);
  const Tokens tokens(p, entry, chip.top, source);

  const int length = live_length(chip, clamp(num_steps, 0, trellis.steps), shared);
  auto walk = chip.walk({length, length > 0 ? chip.x : kLost});
  uint64_t score = 0;
  if (chip.chunk == 0 && length > 0) {
    on_word(p.score_type.bytes,
            [&]<class Word>(Word) { score = *tokens.scores.from<Word>(walk.first, chip.x).address; });
  }
  const ChunkSummary summary = summarise(p, walk, tokens);
  if (chip.chunk == 0) {
    shared.keys[chip.x] = codec.encode(score << (64 - 8 * p.score_type.bytes));
    shared.is_hypothesis[chip.x] = summary.stays_live;
  }
  const int chunks = shape.chunks.count,
            place = chip.chunk < chunks ? chip.x * chunks + chip.chunk : threadIdx.x;
  shared.kept[place] = summary.kept;
  __syncthreads();
  if (chip.chunk == 0) shared.ranks[chip.x] = rank_of(chip.x, beams, shared);
  shared.kept[threadIdx.x] = block_scan(shared.kept[threadIdx.x]).before;
  __syncthreads();
  int kept = shared.kept[place] + summary.kept - shared.kept[chip.x * chunks];

  if (!shared.is_hypothesis[chip.x]) {
    walk.slot = kLost;
    kept = 0;
  }
  const int64_t row = int64_t{blockIdx.x} * beams + shared.ranks[chip.x];
  if (chip.chunk == chunks - 1) p.lengths[row] = kept;
  write_tokens(p, walk, tokens, shape.chunks.size, row, kept);
}

bool run_on_chip(const BeamDecode& p, Stream stream) {
  const Trellis& trellis = p.trellis;
  if (trellis.beams > kMaxOnChipBeams) return false;
  const int64_t sources = trellis.batch * trellis.sources;
  const BlockShape shape = BlockShape::of(trellis.steps, trellis.beams, kMaxThreads);
  const bool fits =
      shape.shared_bytes() + int64_t{sizeof(Rankings)} <= max_shared_bytes() && sources <= INT32_MAX;

  // A block is never smaller than a warp, however few the tokens of a source are.
  Costs padded(trellis, trellis.beams, kDecodeWork);
  padded.sources *=
      double(shape.threads()) * round_up(shape.chunks.size, kUnroll) / (trellis.steps * trellis.beams);
  const double ranking = ceil_div(sources, multiprocessors()) * trellis.beams * trellis.beams * kPairCost;
  const double on_chip = padded.on_chip(shape.chunks.size, shape.threads(), shape.width) + ranking;
  const double off_chip = Costs(trellis, trellis.beams, kDecodeWork).off_chip() + kSortAndScanCost;
  const bool has_scratch = p.scratch.fits(
      [&](Workspace& w) { DecodeScratch(w, sources, trellis.steps, trellis.beams, /*frugal=*/true); });
  if (!take_path("beam_decode.on_chip", fits && (on_chip < off_chip || !has_scratch))) return false;
  launch(decode_on_chip, {sources, shape.threads(), shape.shared_bytes()}, stream, p, shape,
         Divisor<uint64_t>(trellis.sources), widened_codec(p.score_type));
  return true;
}

}  // namespace
}  // namespace beam

void run(const BeamDecode& p, Stream stream) {
  const Trellis& trellis = p.trellis;
  if (trellis.steps == 0) {
    return check(cudaMemsetAsync(p.lengths, 0,
                                 trellis.batch * trellis.sources * trellis.beams * sizeof(int32_t), stream));
  }
  if (beam::run_on_chip(p, stream)) return;
  note_path("beam_decode.off_chip");
  beam::decode_off_chip(p, stream);
}

}  // namespace gatherops
