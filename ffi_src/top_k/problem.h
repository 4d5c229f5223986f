// The first k entries of each row's stable sort.
#pragma once

#include "sort/problem.h"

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
  Workspace scratch;  // rows * scratch_bytes(...)

  static int64_t scratch_bytes(int64_t n, int64_t k, int key_bytes) { return 0; }
};

void run(const TopK&, const ThreadPool&);
void run(const TopK&, Stream);

}  // namespace gatherops
