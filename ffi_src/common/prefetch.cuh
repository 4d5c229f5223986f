// A hint that takes no register and never waits.
#pragma once

namespace gatherops {

__device__ inline void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

}  // namespace gatherops
