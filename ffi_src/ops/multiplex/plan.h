// The sizes at which the CUDA multiplex and its transpose change kernels.
#pragma once

namespace gatherops::multiplexing {

// A kernel gets the arrays' addresses as parameters, of which 4 KB hold kManyArrays. More arrays take several
// launches. A launch pays for all that its kernel declares, so the usual kernels declare only kFewArrays.
constexpr int kFewArrays = 64, kManyArrays = 256;

// Slices that are not made of vectors are demultiplexed by the copy engine from this many words on.
constexpr int kMinEngineWords = 128;

}  // namespace gatherops::multiplexing
