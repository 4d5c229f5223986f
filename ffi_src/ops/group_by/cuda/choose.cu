// Chooses between counting and sorting. Each has scratch of its own size, so neither stands in for the other.
#include "base/paths.h"
#include "ops/group_by/cuda/kernels.h"

namespace gatherops {

void run(const GroupBy& p, Stream stream) {
  if (p.groups <= grouping::kMaxCountedGroups) return grouping::group_by_counting(p, stream);
  note_path("group_by.sort");
  grouping::group_by_sorting(p, stream);
}

}  // namespace gatherops
