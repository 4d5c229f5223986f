// Matrix products of groups of rows: ragged_dot and its two gradients. Only CUDA has kernels for them, for
// float16 and bfloat16. Everything else runs on XLA's own matmul.
//
// Group g has the next sizes[g] rows. A negative size counts as 0, and a group that passes the last row is
// cut off there. Each sum is in float32 and in a fixed order, and is rounded once.
#pragma once

#include "base/batch_map.h"
#include "base/elements.h"
#include "base/workspace.h"

namespace gatherops {

// What is multiplied, for the rows of group g. The result has zeros where no group contributes.
enum class Product {
  kPlain,       // a [rows, k] times b[g] [k, n] gives out [rows, n]
  kTransposed,  // a [rows, k] times the transpose of b[g] [n, k] gives out [rows, n]
  kOuter,       // the transpose of a [rows, m] times b [rows, n] gives out[g] [m, n]
};

struct RaggedDot {
  Product product;
  FloatType type;
  int64_t batch;
  int rows, groups;
  int a_width;  // k, or m for an outer product
  int n;
  Batched a, b;
  Batched sizes;  // int32 [entries, groups]
  std::byte* out;
  Workspace scratch;  // batch * scratch_size(), for a counter of each entry's tiles

  static ScratchSize scratch_size() { return ScratchSize::exactly(Workspace::kAlignment); }

  GATHEROPS_HD bool is_outer() const { return product == Product::kOuter; }

  // The elements of one entry of the batch.
  GATHEROPS_HD int64_t a_elements() const { return int64_t{rows} * a_width; }
  GATHEROPS_HD int64_t b_elements() const { return (is_outer() ? rows : int64_t{groups} * a_width) * n; }
  GATHEROPS_HD int64_t out_elements() const { return (is_outer() ? int64_t{groups} * a_width : rows) * n; }
};

void run(const RaggedDot&, Stream);

}  // namespace gatherops
