// The copy engine writes a result whose slices each come from some address, or are fill. It is a gather with
// output-driven tiles: a block takes a tile of the result, asks a Source where its slices come from, and
// writes each byte once. A slice is read once for each time that it appears. A Source has
//   Origin locate(Index slice, int part) const
// The kernels are, in the order in which to try them:
//   staged.cuh   compact problems (indexing.cuh) with slices of a few small words
//   direct.cuh   compact problems with slices that are made of vectors, or are wide
//   table.cuh    everything
#pragma once

#include "base/paths.h"
#include "engines/copy/cuda/indexing.cuh"
#include "engines/copy/cuda/movers.cuh"
#include "engines/copy/plan.h"

namespace gatherops {

struct Copy {
  int64_t slices;  // in each part
  int64_t slice_bytes;
  uintptr_t source_bits;  // the OR of the addresses of all arrays that are read
  Fill fill;
  bool rereads = false;  // whether several slices may have one source

  bool should_interleave() const { return rereads && slice_bytes >= kMinInterleavedBytes; }
};

inline int choose_mover(const Copy& copy, uintptr_t out_bits) {
  const int word = common_word_bytes(copy.slice_bytes | copy.source_bits | out_bits);
  if (take_path("copy.vectors", word == kVectorBytes)) return word;
  const bool can_shift = out_bits % kVectorBytes == 0 && copy.slice_bytes >= kMinShiftedWords * word;
  if (take_path("copy.shifted", can_shift)) return kShiftedMover;
  note_path("copy.words");
  return std::min(word, 8);
}

}  // namespace gatherops
