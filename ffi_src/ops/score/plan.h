// How the CUDA kernels share out the rows.
#pragma once

#include <cstdint>

namespace gatherops::scoring {

constexpr int kMaxChunksOfWarp = 32;

// Whether one warp for each row is quicker than one for each chunk, which takes a launch more.
inline bool suits_one_warp(int64_t rows, int64_t chunks, int64_t processors) {
  constexpr int kRowsPerProcessorAndChunk = 8;
  return chunks <= kMaxChunksOfWarp && (chunks - 1) * kRowsPerProcessorAndChunk * processors <= rows;
}

}  // namespace gatherops::scoring
