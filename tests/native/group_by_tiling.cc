// The tiles of the CUDA counting sort cover each id once, and have bins for their own rows.
#include <cassert>
#include <initializer_list>

#include "ops/group_by/plan.h"

using namespace gatherops;
using namespace gatherops::grouping;

void check_tiling(int64_t rows, int64_t n, uint32_t rows_in_tile, uint32_t length) {
  constexpr uint32_t kRowBins = 9;
  const GroupTiling tiling{
      rows,  Divisor<uint32_t>(n), Divisor<uint32_t>(kRowBins), uint32_t(ceil_div(n, length)), rows_in_tile,
      length};
  int64_t covered = 0;
  for (int64_t index = 0; index < tiling.tiles(); ++index) {
    const GroupTile tile(tiling, index);
    assert(tile.first_row * n + tile.begin == covered);
    assert(tile.length > 0 && tile.length <= length);
    covered += tile.length;
    assert(tile.bins == (ceil_div(covered, n) - tile.first_row) * kRowBins && tile.bins <= tiling.bins());
  }
  assert(covered == rows * n);
}

int main() {
  for (int64_t rows : {1, 2, 7, 8, 9, 70'000}) {
    for (int64_t n : {1, 5, 64}) check_tiling(rows, n, 8, 8 * n);
    for (int64_t n : {1023, 1024, 1025, 5000}) check_tiling(rows, n, 1, 1024);
  }
  check_tiling(3, INT32_MAX, 1, 16384);
  check_tiling(70'000'001, 64, 16, 1024);
}
