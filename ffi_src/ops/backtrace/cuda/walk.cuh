// One thread's walk along one path through one chunk of steps, wherever the parents are kept.
//
// A step's parents map slots to slots, and maps compose, so a backtrace is a scan over function composition.
// The kernels compose the maps of each chunk, find from those the slot in which each path enters each chunk
// (its entrance), and then walk all chunks at once.
#pragma once

#include "base/cuda/launch.cuh"
#include "base/cuda/map_entry.cuh"
#include "base/cuda/prefetch.cuh"
#include "ops/backtrace/problem.h"

namespace gatherops::beam {

// A walk takes this many steps before it loads what lies on them, so that those loads overlap.
constexpr int kUnroll = 8;

// The slot of a path that has not begun, or has met a slot or a parent out of range.
constexpr int kLost = -1;

// Chunks are aligned to the last step, so that only chunk 0 can be short and most paths end on a chunk's top.
struct Chunks {
  int steps, size, count;

  static Chunks of(int64_t steps, int64_t size) {
    return {int(steps), int(size), int(ceil_div(steps, size))};
  }

  // Chunks from `count` on are empty; surplus threads get those.
  __device__ int top(int chunk) const { return steps - 1 - max(count - 1 - chunk, 0) * size; }
  __device__ int steps_in(int chunk) const { return chunk < count ? min(size, top(chunk) + 1) : 0; }

  // The number of chunks whose top a path of this length passes through.
  __device__ int entered(int length) const { return count - (unsigned(steps - length) + size - 1) / size; }
};

// with_word for the device. Kernels branch on the width outside their unrolled loops.
template <class F>
__device__ __forceinline__ void on_word(int bytes, F f) {
  if (__builtin_expect(bytes & 4, true)) return f(uint32_t{});
  if (bytes & 8) return f(uint64_t{});
  if (bytes & 2) return f(uint16_t{});
  f(uint8_t{});
}

// Out of line for the same reason as map_entry.
__device__ __noinline__ inline int64_t read_present(const OptionalInts& ints, int64_t i) {
  return ints.get(i, 0);
}
__device__ inline int64_t read_or(const OptionalInts& ints, int64_t i, int64_t absent) {
  return ints.values.data ? read_present(ints, i) : absent;
}

// An address within a step, which moves down through the steps.
template <class Word>
struct Cursor {
  Word* address;
  int64_t step_words;

  // The empty asm keeps the compiler from working each address out afresh under its load's predicate.
  __device__ Word* take() {
    asm volatile("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    Word* taken = address;
    address -= step_words;
    return taken;
  }
};

// An array over the trellis, seen from slot 0 of a chunk's top step. Step i of the chunk lies i steps below.
struct StepView {
  const std::byte* top;
  int64_t step_words;
  int bytes;

  __device__ StepView(const void* data, const BatchMap& map, int bytes, const Trellis& trellis, int64_t entry,
                      int step, int64_t source)
      : top(static_cast<const std::byte*>(data) +
            trellis.offset(map_entry(map, entry), step, source) * bytes),
        step_words(trellis.sources * trellis.beams),
        bytes(bytes) {}

  __device__ static StepView of_parents(const Trellis& trellis, int64_t entry, int step, int64_t source) {
    return {trellis.parents.data, trellis.parents_map, trellis.parents.bytes, trellis, entry, step, source};
  }

  template <class Word>
  __device__ Cursor<const Word> from(int i, int slot = 0) const {
    return {reinterpret_cast<const Word*>(top) - i * step_words + slot, step_words};
  }

  // Loads a slot from each of kUnroll steps, from step i on.
  template <class Word>
  __device__ void gather(int i, const int (&slots)[kUnroll], Word pad, Word (&values)[kUnroll]) const {
    auto cursor = from<Word>(i);
#pragma unroll
    for (int j = 0; j < kUnroll; ++j) {
      const Word* address = cursor.take();
      values[j] = slots[j] >= 0 ? __ldg(address + slots[j]) : pad;
    }
  }

  // Brings one slot of the steps [begin, end) into L2.
  __device__ void prefetch(int begin, int end, int slot) const {
    const std::byte* address = top + (slot - begin * step_words) * bytes;
#pragma unroll 1
    for (int i = begin; i < end; ++i, address -= step_words * bytes) {
      prefetch_l2(address);
    }
  }
};

// A parent of any integer type is a slot exactly if its bits, read as unsigned, are below this.
__device__ inline unsigned slot_limit(const Trellis& trellis) {
  const int value_bits = min(8 * trellis.parents.bytes - trellis.parents.is_signed, 31);
  return min(unsigned(trellis.beams), 1u << value_bits);
}

// Where a path ends: in `slot` of step `length` - 1.
struct PathEnd {
  int length, slot;
};

__device__ inline PathEnd path_end(const GatherTree& p, int64_t entry, int64_t source, int path) {
  const int64_t index = (entry * p.trellis.sources + source) * p.paths + path;
  const int64_t length = read_or(p.lengths, index, p.trellis.steps), slot = read_or(p.slots, index, path);
  return {int(clamp(length, 0, p.trellis.steps)), p.trellis.is_slot(slot) ? int(slot) : kLost};
}

// parents.descend(i, f) calls f(hop). Each call hop(slot) takes one more step of the chunk, from step i on,
// and gives the slot's parent or kLost. For a slot that is lost it gives any value.
template <class Parents>
struct Walk {
  Parents parents;
  int steps;
  int first;  // the step in which the path ends; negative if that is above the chunk
  int slot;

  // `end.slot` is the slot in which the path enters the chunk, if it ends above it.
  __device__ Walk(Parents parents, Chunks chunks, int chunk, PathEnd end)
      : parents(parents),
        steps(chunks.steps_in(chunk)),
        first(chunks.top(chunk) + 1 - end.length),
        slot(end.slot) {}

  // Takes kUnroll steps from step i on, and reports their slots.
  __device__ void advance(int i, int (&slots)[kUnroll]) {
    const int begin = max(first, 0) - i, end = steps - i;
    parents.descend(i, [&](auto hop) {
#pragma unroll
      for (int j = 0; j < kUnroll; ++j) {
        slots[j] = j >= begin && j < end ? slot : kLost;
        const int parent = hop(slots[j]);
        if (slots[j] >= 0) slot = parent;
      }
    });
  }

  // The slot in which the path enters the chunk below.
  __device__ int leave() {
    parents.descend(max(first, 0), [&](auto hop) {
#pragma unroll 1
      for (int i = max(first, 0); i < steps && slot >= 0; ++i) slot = hop(slot);
    });
    return slot;
  }
};

// Writes gather_tree's result for the chunk whose top is `step`.
template <class Parents>
__device__ void write_path(const GatherTree& p, Walk<Parents> walk, const StepView& ids, int64_t entry,
                           int step, int64_t source, int path) {
  const int64_t step_paths = p.trellis.sources * p.paths;
  int64_t at = (entry * p.trellis.steps + step) * step_paths + source * p.paths + path;
#pragma unroll 1
  for (int i = 0; i < walk.steps; i += kUnroll, at -= kUnroll * step_paths) {
    int slots[kUnroll];
    walk.advance(i, slots);
    on_word(p.id_bytes, [&]<class Id>(Id) {
      Id values[kUnroll];
      ids.gather(i, slots, Id(p.pad), values);
      Cursor<Id> out{reinterpret_cast<Id*>(p.out) + at, step_paths};
#pragma unroll
      for (int j = 0; j < kUnroll; ++j) {
        Id* target = out.take();
        if (j < walk.steps - i) *target = values[j];
      }
    });
  }
}

}  // namespace gatherops::beam
