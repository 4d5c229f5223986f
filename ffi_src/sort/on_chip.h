// Sorts whose rows fit one block: a single pass over global memory, and no scratch.
#pragma once

#include "sort/problem.h"

namespace gatherops {

// Launches the sort and returns true, or returns false if no on-chip kernel takes the problem.
// Always true for n <= 4096.
bool sort_on_chip(const Sort&, Stream);

// The kernels that it chooses from. The second returns false if a row does not fit.
void sort_by_network(const Sort&, Stream);
bool sort_by_block_radix(const Sort&, Stream);

}  // namespace gatherops
