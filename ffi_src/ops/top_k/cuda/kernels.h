// The launchers of top-k's CUDA kernels.
#pragma once

#include "base/cuda/launch.cuh"
#include "ops/top_k/problem.h"

namespace gatherops::topk {

// The levels of a pyramid, in the input's dtype.
struct Levels {
  ChunkedRows level[kMaxLevels];
  int count;

  const ChunkedRows& top() const { return level[count - 1]; }
};

// Where the k selected elements of each row go.
struct Selected {
  void* values;      // [rows, k]; null if not wanted
  int32_t* indices;  // [rows, k]
  bool ranked;       // best first; otherwise in input order
};

inline Load load_of(const TopK& p) { return {p.rows, p.n, p.k, multiprocessors()}; }

// Does the whole top-k, for n <= kMaxWarpRow.
void top_k_in_warps(const TopK&, Stream);

// A block for each row selects from the top, and then from the selected chunks of each level below.
bool fits_block(const TopK&, const Levels&);
void select_in_blocks(const TopK&, const Levels&, const Selected&, Stream);

// All elements of a level, or only those in k of its chunks.
struct Candidates {
  ChunkedRows level;
  const int32_t* chunks = nullptr;  // [rows, k], ascending

  int64_t slots(const TopK& p) const { return chunks ? p.k << level.chunk_shift : level.slots(p.type.bytes); }
};

// One block for each row, or many, select from any number of candidates above k. The result is not ranked.
void select_in_streams(const TopK&, const Candidates&, const Selected&, Stream);
void select_in_grid(const TopK&, const Candidates&, const Selected&, Workspace, Stream);

// Writes the results, given the positions of the selected in input order.
bool fits_sort_selected(const TopK&);
void sort_selected(const TopK&, const int32_t* selected, Stream);

}  // namespace gatherops::topk
