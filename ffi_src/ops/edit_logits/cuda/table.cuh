// How a block gathers the marks of one class of a row's tokens (see plan.h), in a table in shared memory.
//
// It reads all of the row's ids, and marks those of its class. Marks are integers, so the order of the
// atomics does not matter. The ids are read once from memory, and again from the L2 cache for each further
// class.
#pragma once

#include "base/cuda/prefetch.cuh"
#include "ops/edit_logits/cuda/kernels.cuh"
#include "ops/edit_logits/plan.h"

namespace gatherops::editing {

constexpr uint32_t kNone = UINT32_MAX;  // as a token or a slot

template <class Word>
struct Table {
  Marks* marks;
  float* biased;   // the logits with their bias so far, if there is a bias
  uint32_t* keys;  // the slots' tokens, or null if each token of the class has a slot of its own
  uint32_t slots;  // a multiple of 4, and a power of two if there are keys
  TokenClass tokens;
  uint32_t skew;  // is added to a token before it is given a class and a place
  uint32_t n;
  Word* logits;
  bool prefetches = false;  // the logit of each new key

  __device__ void clear() const {
#pragma unroll 1
    for (uint32_t i = threadIdx.x; i < slots / 4; i += blockDim.x) {
      reinterpret_cast<uint4*>(marks)[i] = {};
      if (keys) reinterpret_cast<uint4*>(keys)[i] = {kNone, kNone, kNone, kNone};
    }
  }

  __device__ bool owns(uint32_t id) const { return (id < n) & tokens.has(id + skew); }
  __device__ uint32_t token_at(uint32_t slot) const {
    return keys ? keys[slot] : tokens.token_at(slot) - skew;
  }

  // Finds or claims the slot of a token that the table owns. If there is no room, it gives kNone.
  __device__ uint32_t slot_of(uint32_t token) const {
    constexpr int kMostProbes = 64;
    if (!keys) return tokens.place_of(token + skew);
    uint32_t hash = token * 0x9e3779b9;
    hash = (hash ^ hash >> 15) * 0x85ebca6b;
    uint32_t slot = __umulhi(hash, slots), held = atomicCAS(keys + slot, kNone, token);
#pragma unroll 1
    for (int probes = 1; held != kNone && held != token && probes < kMostProbes; ++probes) {
      slot = (slot + (hash | 1)) & (slots - 1);
      held = atomicCAS(keys + slot, kNone, token);
    }
    if (held == kNone && prefetches) prefetch_l2(logits + token);
    return held == kNone || held == token ? slot : kNone;
  }

  // The edited bits of a marked slot's token.
  __device__ Word edited(uint32_t slot, Word bits, const Penalties& penalties, FloatType type) const {
    const Marks own = marks[slot];
    return from_float<Word>(penalties.apply(own & kBiased ? biased[slot] : to_float(bits, type), own), type);
  }
};

// A block calls this first, so that the start of the history arrives along with the options.
__device__ __forceinline__ void prefetch_history(const EditLogits& p, int64_t row) {
  const int32_t position = threadIdx.x * 16;
  if (p.history.map < 0 && position < p.history_length)
    prefetch_l2(p.history.data + row * p.history.stride + position);
}

// Marks the ids of the prompt or of the output, with kItems loads in flight. Returns whether all that this
// thread read found room.
template <int kItems, bool kIsPrompt, class Word>
__device__ __forceinline__ bool mark_history(const int32_t* ids, int32_t length, const Table<Word>& table) {
  bool fits = true;
  int32_t previous = -1;
#pragma unroll 1
  for (int32_t first = threadIdx.x + threadIdx.x / kWarp * kWarp * (kItems - 1); first < length;
       first += kItems * blockDim.x) {
    int32_t items[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i)
      items[i] = i * kWarp < length - first ? __ldg(ids + first + i * kWarp) : -1;
#pragma unroll
    for (const int32_t id : items) {
      // The GPU merges increments of one address, but ORs take turns. So a long run is not marked again and
      // again.
      const bool is_new = !kIsPrompt || id != previous;
      previous = id;
      if (!(table.owns(id) & is_new)) continue;
      const uint32_t slot = table.slot_of(id);
      if (table.keys && slot == kNone) {
        fits = false;
      } else {
        kIsPrompt ? atomicOr(table.marks + slot, kInPrompt) : atomicAdd(table.marks + slot, 1);
      }
    }
  }
  return fits;
}

// The same for the whole history and the bias.
template <int kItems, class Word>
__device__ __forceinline__ bool mark_listed(const EditLogits& p, const Request& request,
                                            const Table<Word>& table) {
  const int32_t prompt = min(max(request.prompt_length, 0), p.history_length);
  bool fits = mark_history<kItems, true>(request.history, prompt, table);
  fits &= mark_history<kItems, false>(request.history + prompt, p.history_length - prompt, table);
#pragma unroll 1
  for (int32_t i = threadIdx.x; i < p.bias_length && fits; i += blockDim.x) {
    const int32_t id = request.bias_ids[i];
    const Marks mark = request.bias_values[i] == kBan ? kBanned : kBiased;
    if (!table.owns(id)) continue;
    const uint32_t slot = table.slot_of(id);
    fits = slot != kNone;
    if (fits && atomicOr(table.marks + slot, mark) & mark & kBiased)
      atomicOr(table.marks + slot, kBiasedAgain);
  }
  return fits;
}

// Ends with a barrier. `shared_end` must be 0.
template <class Word>
__device__ __forceinline__ void ban_repeats(const EditLogits& p, const Request& request,
                                            const Table<Word>& table, int32_t* shared_end) {
  int32_t end = 0;
#pragma unroll 4
  for (int32_t position = threadIdx.x; position < p.history_length; position += blockDim.x) {
    if (request.is_token(request.history[position])) end = position + 1;
  }
  end = warp_max(end);
  if (lane_index() == 0) atomicMax(shared_end, end);
  __syncthreads();
  end = *shared_end;

  const int32_t count = request.ngram - 1;
#pragma unroll 1
  for (uint32_t position = uint32_t(count) + threadIdx.x; position < end; position += blockDim.x) {
    const int32_t id = request.history[position];
    if (!table.owns(id) || !request.follows_like(position, end, min(count, 1))) continue;
    // A history that goes round in a loop has many long matches. One is enough for each token.
    Marks* const marks = table.marks + table.slot_of(id);
    if (!(atomicOr(marks, 0) & kBanned) && request.follows_like(position, end, count))
      atomicOr(marks, kBanned);
  }
  __syncthreads();
}

// Sums of floats depend on their order. So where a token has several values, the warps take turns, and so do
// the lanes that have the same token. It ends with a barrier.
template <class Word>
__device__ __forceinline__ void add_bias(const EditLogits& p, const Request& request,
                                         const Table<Word>& table) {
  bool has_started_sums = false;
#pragma unroll 1
  for (int32_t first = 0; first < p.bias_length; first += blockDim.x) {
    const int32_t i = first + threadIdx.x, id = i < p.bias_length ? request.bias_ids[i] : -1;
    const float value = table.owns(id) ? request.bias_values[i] : kBan;
    const uint32_t slot = value == kBan ? kNone : table.slot_of(id);
    const bool waits = slot != kNone && table.marks[slot] & kBiasedAgain;
    if (slot != kNone && !waits) table.biased[slot] = to_float(table.logits[id], p.type) + value;
    if (!any_in_block(waits)) continue;

    if (!has_started_sums) {
      has_started_sums = true;
#pragma unroll 1
      for (uint32_t own = threadIdx.x; own < table.slots; own += blockDim.x) {
        if (table.marks[own] & kBiasedAgain)
          table.biased[own] = to_float(table.logits[table.token_at(own)], p.type);
      }
      __syncthreads();
    }
    const uint32_t same = __match_any_sync(kAllLanes, waits ? slot : kNone);
    const int32_t turn = waits ? __popc(same & ((1u << lane_index()) - 1)) : -1, last_turn = warp_max(turn);
#pragma unroll 1
    for (uint32_t warp = 0; warp < blockDim.x / kWarp; ++warp) {
#pragma unroll 1
      for (int32_t now = 0; warp == threadIdx.x / kWarp && now <= last_turn; ++now) {
        if (now == turn) table.biased[slot] += value;
        __syncwarp();
      }
      __syncthreads();
    }
  }
}

// Fills a table that the block has just cleared, without a barrier yet. It ends with one, and returns whether
// all tokens found room.
template <int kItems, class Word>
__device__ __forceinline__ bool fill(const Table<Word>& table, const EditLogits& p, const Request& request) {
  __shared__ int32_t end;
  if (threadIdx.x == 0) end = 0;
  __syncthreads();
  if (any_in_block(!mark_listed<kItems>(p, request, table))) return false;
  if (request.ngram > 0) [[unlikely]] {
    ban_repeats(p, request, table, &end);
  }
  if (p.bias_length > 0) [[unlikely]] {
    add_bias(p, request, table);
  }
  return true;
}

}  // namespace gatherops::editing
