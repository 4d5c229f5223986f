// The copy engine for slices of a few small words. A thread locates whole slices and brings them into shared
// memory, from where the block stores vectors.
#pragma once

#include "copy/copy.cuh"

namespace gatherops {

constexpr int kStagedSlicesPerThread = 4;
constexpr int kMaxStagedWords = 8;  // each word is one more scattered load
constexpr int kMaxStagedBytes = 32;

struct StagedPlan {
  uint32_t slices;
  uint32_t width;  // words in a slice
  Fill fill;
};

template <class Word, class Source>
__global__ void __launch_bounds__(kCopyThreads, 6)
    copy_staged(StagedPlan plan, const __grid_constant__ Source source, Word* out) {
  constexpr uint32_t kTileSlices = kStagedSlicesPerThread * kCopyThreads;
  extern __shared__ Vector shared[];
  const uint32_t first = blockIdx.x * kTileSlices, slices = min(plan.slices - first, kTileSlices);
  const StagedWords<Word> tile(shared, out + uint64_t{first} * plan.width, slices * plan.width);

  // Threads past the result's end stage its last slice again, in places that are not stored.
  Origin origins[kStagedSlicesPerThread];
#pragma unroll
  for (int k = 0; k < kStagedSlicesPerThread; ++k) {
    origins[k] = source.locate(min(first + threadIdx.x + k * kCopyThreads, plan.slices - 1), 0);
  }
  uint32_t column = 0;
#pragma unroll 1
  do {
    const Word filler = fill_word<Word>(plan.fill, column * sizeof(Word));
    Word held[kStagedSlicesPerThread];
#pragma unroll
    for (int k = 0; k < kStagedSlicesPerThread; ++k) {
      held[k] =
          origins[k].is_fill ? filler : __ldg(reinterpret_cast<const Word*>(origins[k].address) + column);
    }
#pragma unroll
    for (int k = 0; k < kStagedSlicesPerThread; ++k) {
      tile.data()[(threadIdx.x + k * kCopyThreads) * plan.width + column] = held[k];
    }
  } while (++column < plan.width);
  __syncthreads();
  tile.store();
}

// For a Source with a CompactIndex. Returns false, having done nothing, if the copy does not suit.
template <class Source>
bool try_staged_copy(const Copy& copy, const Source& source, std::byte* out, Stream stream) {
  constexpr int kTileSlices = kStagedSlicesPerThread * kCopyThreads;
  const int word_bytes = common_word_bytes(copy.slice_bytes | copy.source_bits | address_of(out));
  const bool narrow = copy.slice_bytes <= std::min(kMaxStagedWords * word_bytes, kMaxStagedBytes);
  if (!take_path("copy.staged", narrow && word_bytes < kVectorBytes)) return false;
  with_word(word_bytes, [&]<class Word>(Word) {
    const StagedPlan plan{uint32_t(copy.slices), uint32_t(copy.slice_bytes / word_bytes), copy.fill};
    const Grid grid{ceil_div(copy.slices, kTileSlices), kCopyThreads,
                    StagedWords<Word>::shared_bytes(kTileSlices * plan.width)};
    launch(copy_staged<Word, Source>, grid, stream, plan, source, reinterpret_cast<Word*>(out));
  });
  return true;
}

}  // namespace gatherops
