// Named choices between kernels, which tests and benchmarks can watch and steer. Not public API.
//
// A launcher tries its kernels from the most specialised to the most general:
//   if (take_path("op.short_rows", p.n <= kShortRow)) return run_short_rows(p, stream);
//   note_path("op.any_rows");
//   run_any_rows(p, stream);
// Turning a path off sends its inputs to the next one, so every kernel can be run and timed on one machine.
// Names are string literals. bench/suites/paths.py lists the inputs that each optional path is there for.
#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <utility>

namespace gatherops {

class PathLog {
 public:
  static PathLog& instance() {
    static PathLog log;
    return log;
  }

  void start(std::set<std::string> disabled) {
    const std::lock_guard lock(mutex_);
    disabled_ = std::move(disabled);
    taken_.clear();
    recording_ = ++recordings_;
  }

  // Returns the paths taken since `start`.
  std::set<std::string> stop() {
    const std::lock_guard lock(mutex_);
    recording_ = 0;
    return std::exchange(taken_, {});
  }

  [[gnu::noinline]] bool take(const char* name) {
    const int64_t recording = recording_;
    if (recording == 0) return true;
    // CPU kernels ask once for each row, from many threads. Remembering the answers keeps the lock out of
    // their times.
    thread_local std::map<const char*, std::pair<int64_t, bool>> answers;
    auto& [asked_in, is_on] = answers[name];
    if (std::exchange(asked_in, recording) == recording) return is_on;
    const std::lock_guard lock(mutex_);
    is_on = !disabled_.contains(name);
    if (is_on) taken_.insert(name);
    return is_on;
  }

 private:
  std::atomic<int64_t> recording_ = 0;  // its number, or 0 if there is none
  int64_t recordings_ = 0;
  std::mutex mutex_;
  std::set<std::string> disabled_, taken_;
};

// Whether to run a kernel that has an alternative: the problem suits it, and nobody has turned it off.
inline bool take_path(const char* name, bool suits = true) { return suits && PathLog::instance().take(name); }

// Records that a kernel without an alternative runs.
inline void note_path(const char* name) { PathLog::instance().take(name); }

// Whether a test asks for bad luck that real inputs almost never have, such as a misleading sample. It does
// so by turning off this name, which begins with "luck.".
inline bool has_bad_luck(const char* name) { return !PathLog::instance().take(name); }

}  // namespace gatherops
