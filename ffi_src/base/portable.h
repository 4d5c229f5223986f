// What code that compiles for both the host and a GPU needs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#ifdef __CUDACC__
#define GATHEROPS_HD __host__ __device__ __forceinline__
#else
#define GATHEROPS_HD inline
#endif

struct CUstream_st;

namespace gatherops {

// Each problem has a `run` for the CPU, which takes a ThreadPool, and one for CUDA, which takes a Stream.
// Both report a failure by throwing.
class ThreadPool;
using Stream = CUstream_st*;

GATHEROPS_HD constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
GATHEROPS_HD constexpr int64_t round_up(int64_t a, int64_t b) { return ceil_div(a, b) * b; }
GATHEROPS_HD constexpr int64_t clamp(int64_t value, int64_t low, int64_t high) {
  return value < low ? low : value > high ? high : value;
}

// Calls `f` with a zero of the unsigned type that is `bytes` (1, 2, 4 or 8) wide.
template <class F>
decltype(auto) with_word(int bytes, F&& f) {
  if (bytes == 1) return f(uint8_t{});
  if (bytes == 2) return f(uint16_t{});
  if (bytes == 4) return f(uint32_t{});
  return f(uint64_t{});
}

// The same for 4 or 8 bytes.
template <class F>
void with_wide_word(int bytes, F f) {
  bytes == 4 ? f(uint32_t{}) : f(uint64_t{});
}

// Calls `f` with the first of the compiled counts that is at least `items` (or the last), as a constant.
template <int kFirst, int... kOthers, class F>
auto with_items(int items, F f) {
  if constexpr (sizeof...(kOthers) > 0) {
    if (items > kFirst) return with_items<kOthers...>(items, f);
  }
  return f(std::integral_constant<int, kFirst>{});
}

}  // namespace gatherops
