#include "sort/on_chip.h"

#include "common/paths.h"

namespace gatherops {

bool sort_on_chip(const Sort& p, Stream stream) {
  if (take_path("sort.network", p.n <= 1024)) return sort_by_network(p, stream), true;
  return (take_path("sort.block_radix", p.n <= 32768) || p.n <= 4096) && sort_by_block_radix(p, stream);
}

}  // namespace gatherops
