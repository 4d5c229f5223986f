// The results are the values, the indices or both, each shaped like the operand.
#include "base/registry.h"
#include "ops/sort/problem.h"

namespace gatherops {
namespace {

template <bool kAsXla>
void sort(Call& call) {
  const bool with_values = call.attribute("values"), with_indices = call.attribute("indices");
  require(with_values || with_indices, "neither values nor indices are asked for");
  const size_t num_results = with_values + with_indices;
  call.expect_counts(1, num_results, 1);
  const Buffer& x = call.operands[0];
  const int64_t axis = call.axis();
  const KeyType type = kAsXla ? x.key_type().flushing_subnormals() : x.key_type();
  run(Sort{product(x.dims(0, axis)), x.dim32(axis), product(x.dims_from(axis + 1)), type,
           call.attribute("descending") != 0, x.data,
           with_values ? call.results[0].expect(x.type, x.shape) : nullptr,
           with_indices ? call.results[with_values].expect_int32(x.shape) : nullptr,
           call.scratch(num_results)},
      call.backend);
}

const Handler kSort("gatherops_sort_v1", sort<false>);
const Handler kLaxSort("gatherops_lax_sort_v1", sort</*kAsXla=*/true>);
const ScratchFormula kSortScratch(
    "sort", +[](int64_t n, int key_bytes, bool /*values*/, bool indices) {
      return Sort::scratch_size(n, key_bytes, indices, /*interleaved=*/true);
    });

}  // namespace
}  // namespace gatherops
