// Repeat with one count, which writes the result once. Slices that make up vectors go to the copy engine,
// whose repeated reads hit the caches. Narrower ones take a periodic shuffle through shared memory: a block
// reads its part of the input once, and each thread builds whole vectors from there by a fixed pattern.
#include <numeric>

#include "engines/copy/cuda/table.cuh"
#include "ops/repeat/problem.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 8;
constexpr int kMaxRunCycle = 64;  // in vectors; longer ones would leave many threads idle
constexpr int kMaxSliceCycle = kThreads / 2;

template <class Index>
struct RepeatSource {
  const std::byte* x;
  Index slice_bytes;
  Divisor<Index> times;

  explicit RepeatSource(const Repeat& p) : x(p.x), slice_bytes(p.slice_bytes), times(p.times) {}

  __device__ Origin locate(Index slice, int) const {
    return {slice_at(x, times.quotient(slice), slice_bytes), false};
  }
};

// The vectors after which a pattern of `bytes` meets a vector's start again.
int64_t cycle_of(int64_t bytes) { return bytes / std::gcd(bytes, int64_t{kVectorBytes}); }

// A run is all the copies of one slice. A thread's vectors lie whole cycles apart, so their words come from
// the same places. The cycle is that of the runs if those are short, and otherwise that of the slices.
struct Pattern {
  Tiling runs;
  Divisor<uint32_t> slice_bytes;
  int step;         // between a thread's vectors
  int source_step;  // between their sources if the runs are short, and else zero
};

// Starts to bring `bytes` from `source` into shared memory, and returns where. Reads from the start of the
// vector around `source`, but not past the last byte.
__device__ const std::byte* stage(Vector* shared, const std::byte* source, int bytes) {
  const int skew = address_of(source) % kVectorBytes, whole = (skew + bytes) & -kVectorBytes;
  std::byte* to = reinterpret_cast<std::byte*>(shared);
  for (int at = threadIdx.x * kVectorBytes; at < whole; at += kThreads * kVectorBytes) {
    __pipeline_memcpy_async(to + at, source - skew + at, kVectorBytes);
  }
  if (const int at = whole + threadIdx.x; at < skew + bytes) to[at] = source[at - skew];
  return to + skew;
}

template <class Word, class Locate>
__device__ Vector build_vector(Locate locate) {
  Word words[kVectorBytes / sizeof(Word)];
#pragma unroll
  for (int k = 0; k < kVectorBytes / sizeof(Word); ++k) words[k] = *reinterpret_cast<const Word*>(locate(k));
  Vector vector;
  memcpy(&vector, words, kVectorBytes);
  return vector;
}

template <class Word>
__global__ void __launch_bounds__(kThreads)
    repeat_patterns(Pattern pattern, const std::byte* x, std::byte* out) {
  constexpr int kWordBytes = sizeof(Word), kWords = kVectorBytes / kWordBytes;
  extern __shared__ Vector shared[];
  const Tile tile = pattern.runs[blockIdx.x];
  const int width = pattern.slice_bytes.value();
  const std::byte* slices = stage(shared, x + tile.first_slice * width, tile.slices * width);
  out += tile.begin;

  const bool short_runs = pattern.source_step > 0;
  const int first = threadIdx.x * kVectorBytes, end = first < pattern.step ? tile.bytes & -kVectorBytes : 0;
  int offsets[kWords];
#pragma unroll
  for (int k = 0; k < kWords; ++k) {
    const int at = first + k * kWordBytes;
    offsets[k] = pattern.slice_bytes.remainder(at) + (short_runs ? tile.slice_of(at) * width : 0);
  }
  wait_for_async_copies();

  if (short_runs) {
    const std::byte* source = slices;
    for (int at = first; at < end; at += pattern.step, source += pattern.source_step) {
      *reinterpret_cast<Vector*>(out + at) = build_vector<Word>([&](int k) { return source + offsets[k]; });
    }
  } else {
#pragma unroll 1
    for (int at = first; at < end; at += pattern.step) {
      const std::byte* source = slices + tile.slice_of(at) * width;
      const int left_of_run = tile.period.value() - tile.place_of(at);
      *reinterpret_cast<Vector*>(out + at) = build_vector<Word>(
          [&](int k) { return (k * kWordBytes < left_of_run ? source : source + width) + offsets[k]; });
    }
  }
  if (const int at = (tile.bytes & -kVectorBytes) + threadIdx.x; at < tile.bytes) {
    out[at] = slices[tile.slice_of(at) * width + pattern.slice_bytes.remainder(at)];
  }
}

void repeat_narrow(const Repeat& p, Stream stream) {
  const int64_t run_bytes = p.times * p.slice_bytes;
  const bool short_runs = cycle_of(run_bytes) <= kMaxRunCycle;
  // An even number of vectors, so that no warp writes half a sector.
  const int cycle = std::lcm(cycle_of(short_runs ? run_bytes : p.slice_bytes), 2);
  const int step = kThreads / cycle * cycle * kVectorBytes;
  const Tiling runs(p.slices, run_bytes, tile_size_for(p.slices * run_bytes, step, kVectorsPerThread * step));
  const Pattern pattern{runs, Divisor<uint32_t>(p.slice_bytes), step, short_runs ? int(step / p.times) : 0};
  const Grid grid{runs.tiles(), kThreads, runs.max_slices() * p.slice_bytes + 2 * kVectorBytes};
  with_word(common_word_bytes(p.slice_bytes),
            [&]<class Word>(Word) { launch(repeat_patterns<Word>, grid, stream, pattern, p.x, p.out); });
}

}  // namespace

void run(const Repeat& p, Stream stream) {
  const bool aligned = (address_of(p.x) | address_of(p.out)) % kVectorBytes == 0;
  const bool narrow = p.slice_bytes % kVectorBytes != 0 && cycle_of(p.slice_bytes) <= kMaxSliceCycle;
  if (take_path("repeat.patterns", aligned && narrow)) return repeat_narrow(p, stream);
  note_path("repeat.engine");
  const Copy copy{p.slices * p.times, p.slice_bytes, address_of(p.x), {}, /*rereads=*/true};
  const bool compact = are_compact({copy.slices, p.slice_bytes});
  if (compact && try_direct_copy(copy, RepeatSource<CompactIndex>(p), p.out, stream)) return;
  copy_through_table(copy, RepeatSource<GeneralIndex>(p), into(p.out), stream);
}

}  // namespace gatherops
