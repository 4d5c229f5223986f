// Repeat with one count. Slices that make up vectors go to the copy engine. For narrower ones a block reads
// its part of the input into shared memory, and each thread builds whole vectors from there.
#include <numeric>

#include "copy/engine.cuh"
#include "repeat/problem.h"

namespace gatherops {
namespace {

constexpr int kThreads = 256;
constexpr int kVectorsPerThread = 8;
constexpr int kMaxCycle = 64;  // in vectors

struct RepeatSource {
  Divisor<uint64_t> times;
  Repeat p;

  __device__ std::byte* out(int) const { return p.out; }
  __device__ bool is_plain() const { return true; }
  __device__ const std::byte* locate(int64_t slice, int) const {
    return p.x + times.quotient(slice) * p.slice_bytes;
  }
};

// The vectors after which a pattern of `bytes` meets a vector's start again.
int64_t cycle_of(int64_t bytes) { return bytes / std::gcd(bytes, int64_t{kVectorBytes}); }

// A run is all the copies of one slice. A thread's vectors lie whole cycles apart, of the runs if those are
// short and else of the slices, so it works out only once where each word of a vector comes from.
struct Pattern {
  Tiling runs;
  Divisor<uint32_t> slice_bytes;
  int step;         // between a thread's vectors
  int source_step;  // between their sources if the runs are short, and else zero
};

// Starts to copy `bytes` (1 to 16) of an aligned vector.
__device__ void start_copy(Vector* shared, const std::byte* global, int bytes) {
  asm volatile(
      "cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(uint32_t(__cvta_generic_to_shared(shared))),
      "l"(global), "r"(bytes)
      : "memory");
}

// Brings `bytes` from `source` into shared memory, and returns where. The vector around `source` is readable.
__device__ const std::byte* stage(Vector* shared, const std::byte* source, int bytes) {
  const int skew = address_of(source) % kVectorBytes;
  for (int at = threadIdx.x * kVectorBytes; at < skew + bytes; at += kThreads * kVectorBytes) {
    start_copy(shared + at / kVectorBytes, source - skew + at, min(skew + bytes - at, kVectorBytes));
  }
  return reinterpret_cast<const std::byte*>(shared) + skew;
}

__device__ void wait_for_stage() {
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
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
  wait_for_stage();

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
  const bool short_runs = cycle_of(run_bytes) <= kMaxCycle;
  // An even number of vectors, so that no warp writes half a sector.
  const int cycle = std::lcm(cycle_of(short_runs ? run_bytes : p.slice_bytes), 2);
  const int step = kThreads / cycle * cycle * kVectorBytes;
  const Tiling runs(p.slices, run_bytes,
                    share_of_block(p.slices * run_bytes, step, kVectorsPerThread * step));
  const Pattern pattern{runs, Divisor<uint32_t>(p.slice_bytes), step, short_runs ? int(step / p.times) : 0};
  const Grid grid{runs.tiles(), kThreads, runs.max_slices() * p.slice_bytes + 2 * kVectorBytes};
  with_word(common_word_bytes(p.slice_bytes),
            [&]<class Word>(Word) { launch(repeat_patterns<Word>, grid, stream, pattern, p.x, p.out); });
}

}  // namespace

void run(const Repeat& p, Stream stream) {
  const bool aligned = (address_of(p.x) | address_of(p.out)) % kVectorBytes == 0;
  const bool narrow = p.slice_bytes % kVectorBytes != 0 && cycle_of(p.slice_bytes) <= kMaxCycle;
  if (take_path("repeat.patterns", aligned && narrow)) return repeat_narrow(p, stream);
  take_path("repeat.engine");
  const Copy copy{.slices = p.slices * p.times,
                  .slice_bytes = p.slice_bytes,
                  .source_bits = address_of(p.x),
                  .out_bits = address_of(p.out),
                  .rereads = true};
  copy_slices(copy, RepeatSource{Divisor<uint64_t>(p.times), p}, stream);
}

}  // namespace gatherops
