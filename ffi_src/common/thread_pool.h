// A blocking parallel loop on threads that somebody else owns.
#pragma once

#include <functional>
#include <utility>

#include "common/portable.h"

namespace gatherops {

class ThreadPool {
 public:
  using Schedule = std::function<void(std::function<void()>)>;

  ThreadPool(int num_threads, Schedule schedule)
      : num_threads_(num_threads), schedule_(std::move(schedule)) {}

  int num_threads() const { return num_threads_; }

  // Runs task(0) to task(count - 1), and rethrows what one of them threw. The caller takes tasks too and
  // waits only for those that have begun, so a busy pool cannot block it.
  void for_each(int64_t count, const std::function<void(int64_t)>& task) const;

 private:
  int num_threads_;
  Schedule schedule_;
};

}  // namespace gatherops
