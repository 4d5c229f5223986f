// A private copy of an operand that XLA has put under a result.
//
// XLA's dynamic-slice fusion runs `x.at[i].set(op(x[i]))` in place, and few kernels are right that way. The
// lowering prevents it with a barrier, but programs exported by 0.2.0 have none. Only they get here, and
// this is the one place where a CUDA handler allocates.
#pragma once

#include <memory>

#include "base/call.h"

namespace gatherops {

// On a GPU the memory lasts for all work that is queued on the stream before the pointer is dropped.
std::shared_ptr<std::byte[]> copy_operand(const Buffer& operand, Backend backend);

// For an in-place handler whose result got memory of its own, as it does from XLA's partitioner and from that
// fusion. The two buffers have one size.
void copy_to_result(const Buffer& operand, const Buffer& result, Backend backend);

}  // namespace gatherops
