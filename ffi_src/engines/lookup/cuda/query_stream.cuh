// Streams queries past a table that a block holds. Each block takes one span of an entry's queries, so that
// it sets its table up only once. A warp takes adjacent queries, and loads them one turn ahead.
#pragma once

#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/key_word.h"

namespace gatherops {

// The queries that a thread answers in one turn.
template <class Key>
constexpr int kTurnQueries = 32 / sizeof(KeyWord<Key>);

// How the `m` queries of each entry are cut into spans.
struct QuerySpans {
  static constexpr int kMostThreads = 1024;  // that a multiprocessor runs at a time, in blocks of any size

  int64_t m;
  uint32_t count;   // in an entry
  uint32_t length;  // of all but the last

  // Blocks of `threads` fill the GPU once, unless they would have less than half a turn of `turn_queries`.
  QuerySpans(int64_t batch, int64_t m, int threads, int turn_queries) : m(m) {
    constexpr int64_t kLongest = 1 << 30;
    const int64_t wanted = std::max<int64_t>(multiprocessors() * (kMostThreads / threads) / batch, 1);
    length = clamp(round_up(ceil_div(m, wanted), kWarp), std::min<int64_t>(threads * turn_queries / 2, m),
                   kLongest);
    count = ceil_div(m, length);
  }

  __device__ uint32_t entry() const { return blockIdx.x / count; }
};

template <class Key, class Answer>
class QueryStream {
 public:
  static constexpr int kItems = kTurnQueries<Key>;

  // Starts to load the first queries. `answers` is [batch, m].
  __device__ QueryStream(const QuerySpans& spans, const Batched& queries, Answer* answers) {
    const int64_t start = int64_t{blockIdx.x % spans.count} * spans.length;
    const int own = (threadIdx.x - lane_index()) * kItems + lane_index();
    left_ = int(min(spans.m - start, int64_t{spans.length})) - own;
    queries_ = reinterpret_cast<const Key*>(queries.data) + map_entry(queries.map, spans.entry()) * spans.m +
               start + own;
    answers_ = answers + spans.entry() * spans.m + start + own;
    // This keeps the compiler from working the addresses out again in every turn.
    asm volatile("" : "+l"(queries_), "+l"(answers_));
    load(left_);
  }

  // `answer(queries, answers)` gets two arrays of kItems. Beyond the span's end, the queries are zero.
  template <class F>
  __device__ __forceinline__ void run(F answer) {
    const int stride = blockDim.x * kItems;
    for (; left_ > 0; left_ -= stride, answers_ += stride) {
      Key queries[kItems];
#pragma unroll
      for (int i = 0; i < kItems; ++i) queries[i] = ahead_[i];
      queries_ += stride;
      load(left_ - stride);
      Answer answers[kItems];
      answer(queries, answers);
#pragma unroll
      for (int i = 0; i < kItems; ++i) {
        if (i * kWarp < left_) __stwb(answers_ + i * kWarp, answers[i]);
      }
    }
  }

 private:
  __device__ __forceinline__ void load(int left) {
#pragma unroll
    for (int i = 0; i < kItems; ++i) ahead_[i] = i * kWarp < left ? __ldcs(queries_ + i * kWarp) : 0;
  }

  const Key* queries_;
  Answer* answers_;
  int left_;  // queries of the span from this thread's next one on
  Key ahead_[kItems];
};

}  // namespace gatherops
