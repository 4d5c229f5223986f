// The targets are sorted, and a team walks along a chunk of them, adding up each run of equal targets in
// registers. It reads the rows straight from the table, mostly from L2, so the picked rows are never stored.
//
// A run inside a chunk goes to the result. A chunk's first and last run may go on in its neighbours, so their
// sums become the terms of a much shorter list. That list is sorted too, and the same kernel adds it up in
// turn. No atomics are needed, and the time does not depend on how the targets are distributed.
#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "engines/reduce/cuda/elements.cuh"
#include "engines/sum/cuda/sums.cuh"
#include "ops/gathered_sum/plan.h"

namespace gatherops {
namespace gathered {
namespace {

using reduce::Quad;
using reduce::unrolled;

static_assert(kColumns == reduce::kQuad);
constexpr int kThreads = 128, kBlocksPerProcessor = 5, kInFlight = 8;

// A thread's columns of the rows of a matrix.
template <class T>
class Strip {
 public:
  __device__ Strip(const void* matrix, int width, int column)
      : first_(static_cast<T*>(const_cast<void*>(matrix)) + column),
        width_(width),
        columns_(width - column),
        is_aligned_((address_of(matrix) | width * sizeof(T)) % alignof(Quad<T>) == 0) {}

  // All loads stand under one test, so that they are under way together.
  __device__ __forceinline__ void load(const int32_t (&rows)[kInFlight], Quad<T> (&quads)[kInFlight]) const {
    if (is_aligned_) {
      unrolled<kInFlight>([&](int i) { quads[i] = *reinterpret_cast<const Quad<T>*>(at(rows[i])); });
    } else {
      unrolled<kInFlight>([&](int i) {
        unrolled<kColumns>([&](int j) { quads[i].at[j] = at(rows[i])[min(j, columns_ - 1)]; });
      });
    }
  }

  __device__ __forceinline__ void store(int32_t row, const float (&sums)[kColumns]) const {
    Quad<T> quad;
    unrolled<kColumns>([&](int j) { quad.at[j] = T(sums[j]); });
    if (is_aligned_) return quad.store(reinterpret_cast<Quad<T>*>(at(row)));
    unrolled<kColumns>([&](int j) {
      if (j < columns_) at(row)[j] = quad.at[j];
    });
  }

 private:
  __device__ T* at(int32_t row) const { return first_ + int64_t{row} * width_; }

  T* first_;
  int width_, columns_;
  bool is_aligned_;
};

// With kPicks the terms are rows of the table, and otherwise the list's partial sums. `next` is empty for the
// last list.
template <class Float, bool kPicks>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    sum_runs(const __grid_constant__ GatheredSum p, const int32_t* order, const __grid_constant__ List list,
             const __grid_constant__ List next, Divisor<uint64_t> lanes) {
  using Term = std::conditional_t<kPicks, Float, float>;
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, chunk = lanes.quotient(thread);
  if (chunk * list.chunk >= list.count) return;
  const int begin = chunk * list.chunk, length = min(int64_t{list.chunk}, list.count - begin);
  const int column = lanes.remainder(thread) * kColumns, head = column / (p.width / p.heads);
  const Strip<Term> terms(kPicks ? p.table : list.partials, p.width, column);

  int32_t target = __ldg(list.targets + begin);
  float sums[kColumns] = {};
  int handed_on = 0;
  const auto end_run = [&](bool is_last) {
    if (next.count > 0 && (handed_on == 0 || is_last)) {
      const int32_t slot = 2 * chunk + handed_on++;
      if (column == 0) next.targets[slot] = target;
      Strip<float>(next.partials, p.width, column).store(slot, sums);
    } else if (uint32_t(target) < uint32_t(p.limit)) {
      Strip<Float>(p.out, p.width, column).store(target, sums);
    }
    unrolled<kColumns>([&](int j) { sums[j] = 0; });
  };

#pragma unroll 1
  for (int done = 0; done < length; done += kInFlight) {
    int32_t targets[kInFlight], rows[kInFlight];
    float factors[kInFlight];
    unsigned filled = 0;  // a bit for each term whose source picks nothing
    unrolled<kInFlight>([&](int i) {
      const int place = begin + min(done + i, length - 1);
      targets[i] = __ldg(list.targets + place), rows[i] = kPicks ? __ldg(order + place) : place;
      factors[i] = 1;
    });
    if constexpr (kPicks) {
      if (const Float* given = static_cast<const Float*>(p.factors)) {
        unrolled<kInFlight>([&](int i) { factors[i] = float(given[int64_t{rows[i]} * p.heads + head]); });
      }
      unrolled<kInFlight>([&](int i) { rows[i] = __ldg(p.sources + rows[i]); });
      unrolled<kInFlight>([&](int i) {
        filled |= unsigned{!p.clips && uint32_t(rows[i]) >= uint32_t(p.rows)} << i;
        rows[i] = min(max(rows[i], 0), p.rows - 1);
      });
    }
    Quad<Term> quads[kInFlight];
    terms.load(rows, quads);
    unrolled<kInFlight>([&](int i) {
      if (done + i >= length) return;
      if (targets[i] != target) end_run(false), target = targets[i];
      unrolled<kColumns>(
          [&](int j) { sums[j] += factors[i] * (filled >> i & 1 ? p.fill : float(quads[i].at[j])); });
    });
  }
  // A chunk with only one run hands on zeros as its second.
#pragma unroll 1
  do end_run(true);
  while (handed_on == 1);
}

}  // namespace
}  // namespace gathered

void run(const GatheredSum& p, Stream stream) {
  using namespace gathered;
  note_path("gathered_sum.runs");
  Workspace scratch = p.scratch;
  const Lists lists(scratch, p.count, p.width);
  run(Sort{1, p.count, 1, KeyType{sizeof(int32_t), true, 0}, false, p.targets, lists.each[0].targets,
           lists.order, scratch, /*has_few_digits=*/true},
      stream);
  check(cudaMemsetAsync(p.out, 0, int64_t{p.limit} * p.width * bytes_of(p.type), stream));
  const int64_t lanes = ceil_div(p.width, kColumns);
  sum::with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    if constexpr (sizeof(Float) <= 4) {
      for (size_t i = 0; i < lists.each.size(); ++i) {
        const List list = lists.each[i], next = i + 1 < lists.each.size() ? lists.each[i + 1] : List{};
        launch(i == 0 ? sum_runs<Float, true> : sum_runs<Float, false>,
               {ceil_div(list.chunks() * lanes, kThreads), kThreads}, stream, p, lists.order, list, next,
               Divisor<uint64_t>(lanes));
      }
    }
  });
}

}  // namespace gatherops
