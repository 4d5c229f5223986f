// The two ways in which a GPU combines updates into the table that plan.h describes.
#pragma once

#include "engines/reduce/cuda/elements.cuh"
#include "ops/scatter_reduce/plan.h"

namespace gatherops::scattering {

void combine_columns(const ScatterReduce&, void* table, Stream);
void combine_slices(const ScatterReduce&, void* table, Workspace scratch, Stream);  // no sums of floats

template <class Word>
using AtomicWord = std::conditional_t<sizeof(Word) == 8, unsigned long long, unsigned>;

template <class Word>
__device__ __forceinline__ void combine_atomically(WordSum, Word* total, Word word) {
  atomicAdd(reinterpret_cast<AtomicWord<Word>*>(total), word);
}

template <class Word>
__device__ __forceinline__ void combine_atomically(WordMax, Word* total, Word word) {
  atomicMax(reinterpret_cast<AtomicWord<Word>*>(total), word);
}

}  // namespace gatherops::scattering
