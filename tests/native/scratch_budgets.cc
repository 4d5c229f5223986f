// A formula counts the scratch of one row or column. As many times that must hold the plan of a whole
// problem.
#include <cassert>

#include "ops/backtrace/plan.h"
#include "ops/gather/problem.h"
#include "ops/repeat/problem.h"

using namespace gatherops;

template <class Carve>
void check_fits(int64_t bytes, Carve carve) {
  assert(Workspace::measure(carve) <= bytes);
}

void check_sums(int64_t batch, int64_t length, int64_t width, FloatType type) {
  const ScratchSize size = RepeatSum::scratch_size(length, type);
  assert(size.least <= size.preferred);
  const RepeatSum p{batch, length, type, width};
  check_fits(batch * width * size.least,
             [&](Workspace& w) { p.carve(w, ceil_div(length, p.kMaxBlockTerms)); });
  if (length <= sum::kMaxWholeSum) return;
  const int64_t bytes = batch * width * size.preferred, tiles = ceil_div(length, sum::min_tile_slices(width));
  check_fits(bytes, [&](Workspace& w) { p.carve(w, ceil_div(length, sum::kMinPartialSum)); });
  check_fits(bytes, [&](Workspace& w) { sum::Carries(w, batch * (tiles - 1), width, type); });
}

void check_rows(int64_t rows, int64_t m, int64_t n) {
  const Counts counts{.rows = rows, .segments = m, .total = n};
  check_fits(rows * Counts::scratch_size(m, n).least, [&](Workspace& w) { counts.carve(w, 1); });
  for (int id_bytes : {1, 4, 8}) {
    const int64_t bytes = rows * IdGroups::scratch_size(m, n, INT32_MAX, id_bytes).preferred;
    const Workspace given(nullptr, bytes);
    const bool sorts =
        SortedIds::pay(rows, m, n) && given.fits([&](Workspace& w) { SortedIds(w, rows, m, n, id_bytes); });
    if (bytes > 0 && !sorts)
      check_fits(bytes, [&](Workspace& w) { IdGroups(w, rows, m, n, &ScratchSize::least); });
  }
  const ScratchSize size = beam::decode_scratch(m, n);
  assert(size.least <= size.preferred);
  check_fits(rows * size.preferred, [&](Workspace& w) { beam::DecodeScratch(w, rows, m, n, false); });
  if (size.least > 0)
    check_fits(rows * size.least, [&](Workspace& w) { beam::DecodeScratch(w, rows, m, n, true); });
}

int main() {
  for (int64_t rows : {1, 2, 7}) {
    for (int64_t m = 1; m < int64_t{1} << 33; m += m / 100 + 1) {
      for (int64_t width = 1; width < 10; ++width) {
        for (FloatType type : {FloatType::kBF16, FloatType::kF64}) check_sums(rows, m, width, type);
      }
      for (int64_t n = 1; n < 1 << 20 && m < 1 << 24; n = 3 * n + 1) check_rows(rows, m, n);
    }
  }
}
