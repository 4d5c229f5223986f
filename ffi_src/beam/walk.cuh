// One thread's walk along one path through one chunk of steps, wherever the parents are kept.
//
// Parent maps compose, so time can be cut into chunks: compose the parents of each chunk, find from those
// maps the slot in which each path enters each chunk, and then walk all chunks at once.
#pragma once

#include "beam/problem.h"
#include "common/launch.cuh"

namespace gatherops::beam {

// A walk takes this many steps before it loads what lies on them, so that those loads overlap.
constexpr int kStride = 8;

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
  if (bytes == 4) return f(uint32_t{});
  if (bytes == 8) return f(uint64_t{});
  if (bytes == 2) return f(uint16_t{});
  f(uint8_t{});
}

// An array over the trellis, seen from slot 0 of a chunk's top step. Step i of the chunk lies i steps below.
struct Column {
  const std::byte* top;
  int64_t step_bytes;
  int bytes;

  __device__ Column(const void* data, int bytes, const Trellis& trellis, int64_t entry, int step,
                    int64_t source)
      : top(static_cast<const std::byte*>(data) + trellis.offset(entry, step, source) * bytes),
        step_bytes(trellis.sources * trellis.beams * bytes),
        bytes(bytes) {}

  template <class Word>
  __device__ Word load(int i, int slot) const {
    return __ldg(reinterpret_cast<const Word*>(top - i * step_bytes) + slot);
  }

  // Loads the slots of a stride that begins at step i.
  template <class Word>
  __device__ void gather(int i, const int (&slots)[kStride], Word pad, Word (&values)[kStride]) const {
    const std::byte* step = top - i * step_bytes;
#pragma unroll
    for (int j = 0; j < kStride; ++j, step -= step_bytes) {
      values[j] = slots[j] >= 0 ? __ldg(reinterpret_cast<const Word*>(step) + slots[j]) : pad;
    }
  }

  __device__ void prefetch(int i, int slot) const {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(top - i * step_bytes + int64_t{slot} * bytes));
  }

  __device__ void prefetch_steps(int steps, int slot) const {
#pragma unroll 1
    for (int i = 0; i < steps; ++i) prefetch(i, slot);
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
  const int64_t length = p.lengths.get(index, p.trellis.steps), slot = p.slots.get(index, path);
  return {int(clamp(length, 0, p.trellis.steps)), p.trellis.is_slot(slot) ? int(slot) : kLost};
}

// parents(i, slot) is the parent of a slot of the chunk's step i, or kLost.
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

  // Takes the stride that begins at step i, and reports the slots on it.
  __device__ void advance(int i, int (&slots)[kStride]) {
#pragma unroll
    for (int j = 0; j < kStride; ++j) {
      slots[j] = i + j >= first && i + j < steps ? slot : kLost;
      if (slots[j] >= 0) slot = parents(i + j, slot);
    }
  }

  // The slot in which the path enters the chunk below.
  __device__ int leave() {
#pragma unroll 1
    for (int i = max(first, 0); i < steps && slot >= 0; ++i) slot = parents(i, slot);
    return slot;
  }
};

// Writes gather_tree's result for the chunk whose top is `step`.
template <class Parents>
__device__ void write_path(const GatherTree& p, Walk<Parents> walk, const Column& ids, int64_t entry,
                           int step, int64_t source, int path) {
  const int64_t step_paths = p.trellis.sources * p.paths;
  int64_t at = (entry * p.trellis.steps + step) * step_paths + source * p.paths + path;
#pragma unroll 1
  for (int i = 0; i < walk.steps; i += kStride, at -= kStride * step_paths) {
    int slots[kStride];
    walk.advance(i, slots);
    on_word(p.id_bytes, [&]<class Id>(Id) {
      Id values[kStride];
      ids.gather(i, slots, Id(p.pad), values);
      Id* out = reinterpret_cast<Id*>(p.out) + at;
#pragma unroll
      for (int j = 0; j < kStride; ++j, out -= step_paths) {
        if (i + j < walk.steps) *out = values[j];
      }
    });
  }
}

}  // namespace gatherops::beam
