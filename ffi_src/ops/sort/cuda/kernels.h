// The launchers of the CUDA sorts. One that returns false has done nothing, because the problem or the GPU
// does not suit it.
#pragma once

#include "ops/sort/plan.h"

namespace gatherops::sorting {

// These need no scratch, and give a row to one block at most.
void sort_by_enumeration(const Sort&, Stream);  // for fewer than 2^31 elements in all
void sort_by_network(const Sort&, Stream);
bool try_block_radix(const Sort&, Stream);
void sort_in_place(const Sort&, Stream);

bool try_sample_sort(const Sort&, Stream);

// The rest give each block one tile of a row. They read the input as it lies, but write their results as
// [outer, inner, n], where a run of keys with one digit is contiguous. If inner > 1, `interleave` must
// follow.
bool try_clusters(const Sort&, ClusterShape, Stream);         // for keys of 1, 4 or 8 bytes
bool try_packed_clusters(const Sort&, ClusterShape, Stream);  // for keys of 2 bytes
int onesweep_room(const Sort&);                               // the shared memory that a tile can have
void sort_by_onesweep(const Sort&, const Plan&, const Arrays&, Stream);

// Copies elements of `bytes` bytes from [outer, inner, n] to [outer, n, inner].
void interleave(const Sort&, int bytes, const void* from, void* to, Stream);

}  // namespace gatherops::sorting
