// Scratch memory of the CPU kernels, which lives no longer than a call.
#pragma once

#include <memory>
#include <type_traits>

#include "common/portable.h"

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace gatherops {

// An uninitialised array. The parts of a large one that are never written take no memory.
template <class T>
class Buffer {
  static_assert(std::is_trivial_v<T>);

 public:
  explicit Buffer(int64_t size) : data_(size > 0 ? new T[size] : nullptr) {
#ifdef MADV_HUGEPAGE
    // A fault for every small page of fresh memory takes about as long as sorting what the page holds.
    constexpr uintptr_t kHugePage = 2 << 20;
    const uintptr_t address = reinterpret_cast<uintptr_t>(data());
    const uintptr_t begin = (address + kHugePage - 1) & -kHugePage,
                    end = (address + size * sizeof(T)) & -kHugePage;
    if (begin < end) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
  }

  T* data() const { return data_.get(); }

 private:
  std::unique_ptr<T[]> data_;
};

}  // namespace gatherops
