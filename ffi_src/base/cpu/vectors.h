// Loops in plain C++, compiled a second time for wider vectors than every processor of the target has.
#pragma once

#include "base/paths.h"

namespace gatherops {
namespace detail {

template <class F>
[[gnu::flatten, gnu::noinline]] auto call_with_baseline(F f) {
  return f();
}

#ifdef __x86_64__
inline bool has_avx2() { return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"); }

template <class F>
[[gnu::flatten, gnu::target("avx2,bmi2")]] auto call_with_avx2(F f) {
  return f();
}
#endif

}  // namespace detail

// Returns f(), with all that it calls inlined and compiled for this processor. `f` should capture by value,
// which tells the compiler that its stores leave the captures alone.
template <class F>
auto vectorized(F f) {
#ifdef __x86_64__
  if (take_path("cpu.avx2", detail::has_avx2())) return detail::call_with_avx2(f);
#endif
  note_path("cpu.baseline");
  return detail::call_with_baseline(f);
}

}  // namespace gatherops
