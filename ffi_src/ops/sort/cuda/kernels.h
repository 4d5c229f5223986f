// The launchers of the CUDA sorts.
#pragma once

#include "ops/sort/problem.h"

namespace gatherops::sorting {

// These three sort rows that fit one block, and need no scratch.

constexpr int kMaxEnumeratedRow = 3, kMaxLongEnumeratedRow = 32768;
constexpr int kMaxNetworkRow = 1024;

void sort_by_enumeration(const Sort&, Stream);       // for fewer than 2^31 elements in all
void sort_by_long_enumeration(const Sort&, Stream);  // for fewer than 2^31 elements in all
void sort_by_network(const Sort&, Stream);
bool fits_block_radix(const Sort&);
void sort_by_block_radix(const Sort&, Stream);

// For long contiguous rows. Returns false, having done nothing, if the problem does not suit.
bool try_sample_sort(const Sort&, Stream);

// The next two give each block one tile of a row. They read the input as it lies, but write their results as
// [outer, inner, n], where a run of keys with one digit is contiguous. If inner > 1, `interleave` must
// follow.

// One cluster for each row, whose tiles must cover it.
struct ClusterShape {
  static constexpr int kMaxBlocks = 16;

  // A 2-byte key and its index are packed into one register, so a thread holds twice as many.
  GATHEROPS_HD static constexpr int max_items(int key_bytes) {
    return TileShape::max_items(key_bytes) * (key_bytes == 2 ? 2 : 1);
  }

  int blocks;
  TileShape tile;

  int slots() const { return blocks * tile.size(); }
};

// Whether the GPU has clusters, and room for one of this shape.
bool cluster_fits(int key_bytes, ClusterShape);
void sort_in_clusters(const Sort&, ClusterShape, Stream);

// What those two call for 2-byte keys.
bool packed_cluster_fits(ClusterShape);
void sort_in_packed_clusters(const Sort&, ClusterShape, Stream);

// The bytes of a key that a pass of Onesweep moves.
inline int carried_bytes(const Sort& p) { return p.type.bytes == 8 && !p.values ? 4 : p.type.bytes; }
void sort_by_onesweep(const Sort&, const Plan&, const Arrays&, Stream);

// Copies elements of `bytes` bytes from [outer, inner, n] to [outer, n, inner].
void interleave(const Sort&, int bytes, const void* from, void* to, Stream);

}  // namespace gatherops::sorting
