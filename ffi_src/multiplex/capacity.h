// The addresses of a multiplex's arrays travel as kernel parameters, so that nothing is copied from the host.
// A launch pays for all the parameters that its kernel declares, so kernels come in two capacities.
#pragma once

#include <type_traits>

#include "common/paths.h"

namespace gatherops {

constexpr int kFewArrays = 64;
constexpr int kManyArrays = 2048;  // more than this take several launches

template <class F>
void with_capacity(size_t arrays, F&& f) {
  if (take_path("multiplex.few_arrays", arrays <= kFewArrays))
    return f(std::integral_constant<int, kFewArrays>{});
  take_path("multiplex.many_arrays");
  f(std::integral_constant<int, kManyArrays>{});
}

}  // namespace gatherops
