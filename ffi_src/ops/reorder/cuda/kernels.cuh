// The CUDA kernels of reorder. They move words of 1 to 16 bytes, to which every slice must be aligned.
#pragma once

#include "engines/copy/cuda/words.cuh"
#include "ops/reorder/problem.h"

namespace gatherops {

void reorder_by_teams(const Reorder&, int word_bytes, Stream);
void reorder_by_strips(const Reorder&, int word_bytes, Stream);

// Stores the bytes of a word from `first` up to `last`. Only a vector can be stored in part.
template <class Word>
__device__ void store(std::byte* to, Word word, int first, int last) {
  if constexpr (sizeof(Word) == kVectorBytes) {
    if (first > 0 || last < kVectorBytes) {
#pragma unroll 1
      for (int i = max(first, 0); i < min(last, kVectorBytes); ++i) {
        to[i] = std::byte(__byte_perm(i < 8 ? word.x : word.z, i < 8 ? word.y : word.w, i % 8));
      }
      return;
    }
  }
  *reinterpret_cast<Word*>(to) = word;
}

}  // namespace gatherops
