// The blocks of ScatterSum's range kernel cover the result, and each has threads for its targets and columns.
#include "ops/gather/plan.h"

#include <cassert>

using namespace gatherops;
using sum::RangePlan;

void check(int64_t batch, int64_t ids, int64_t limit, int64_t width, RangePlan::Columns each) {
  const RangePlan plan(batch, ids, limit, width, each);
  const int64_t ranges = int64_t{1} << plan.range_bits;
  assert(ranges <= limit && limit <= ranges * RangePlan::kMaxTargets);
  assert(plan.columns <= each.most && (plan.columns % each.step == 0 || plan.columns == width));
  assert((plan.strips - 1) * plan.columns < width && width <= plan.strips * plan.columns);
  assert(plan.blocks == batch * ranges * plan.strips);
}

int main() {
  constexpr RangePlan::Columns kLayouts[] = {
      {2, 8, 2048}, {2, 128, 1024}, {2, 1, 256}, {4, 4, 1024}, {8, 1, 256}};
  for (const auto& each : kLayouts) {
    for (int64_t batch : {1, 7, 600}) {
      for (int64_t ids : {129, 2048, RangePlan::kMaxIds}) {
        for (int64_t limit : {1, 2, 3, 255, 256, 257, 512, 513, 50257, INT32_MAX}) {
          for (int64_t width = 1; width < 100'000; width += width / 30 + 1)
            check(batch, ids, limit, width, each);
        }
      }
    }
  }
}
