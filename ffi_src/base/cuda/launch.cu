#include "base/cuda/launch.cuh"
#include "base/paths.h"

namespace gatherops {
namespace {

// A test can make any GPU keep to the limits of the oldest one that we support.
bool acts_like_a_t4() { return has_bad_luck("luck.newer_than_t4"); }

}  // namespace

int max_shared_bytes() {
  constexpr int kSharedBytesOfT4 = 64 << 10;
  if (acts_like_a_t4()) return kSharedBytesOfT4;
  return std::min(device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin), kSharedBytesLimit);
}

bool has_clusters() { return !acts_like_a_t4() && device_attribute(cudaDevAttrClusterLaunch); }

}  // namespace gatherops
