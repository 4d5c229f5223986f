// The first k entries of each row's stable sort.
#pragma once

#include "ops/sort/problem.h"
#include "ops/top_k/plan.h"

namespace gatherops {

struct TopK {
  int64_t rows;
  int64_t n;  // below 2^31
  int64_t k;  // from 1 to n
  KeyType type;
  bool largest;
  const void* x;      // [rows, n]
  void* values;       // [rows, k], with the bits of the input
  int32_t* indices;   // [rows, k]
  Workspace scratch;  // rows * scratch_size(...)

  static ScratchSize scratch_size(int64_t n, int64_t k, int key_bytes) {
    return topk::scratch_size(n, k, key_bytes);
  }
};

void run(const TopK&, const ThreadPool&);
void run(const TopK&, Stream);

}  // namespace gatherops
