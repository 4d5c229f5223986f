// edit_logits for rows that list any number of ids: a block gathers their marks in a table in shared memory.
//
// A block owns one class of a row's tokens (see plan.h). It reads all of the row's ids, marks those of its
// class, and then edits the logit of each marked slot. Marks are integers, so the order of the atomics does
// not matter. If a hash table overflows, the block has changed no logit yet, and takes its class in two
// halves.
//
// The ids are read once from memory, and again from the L2 cache for each further class. A logit is read and
// written once if an edit applies to it, and otherwise not at all. There is no scratch memory.
#include "base/paths.h"
#include "ops/edit_logits/cuda/kernels.cuh"
#include "ops/edit_logits/plan.h"

namespace gatherops::editing {
namespace {

constexpr int kItems = 4;  // the loads that a thread has in flight
constexpr int kMostProbes = 64;
constexpr uint32_t kNone = UINT32_MAX;  // as a token or a slot

class Table {
 public:
  Marks* marks;
  float* biased;  // the logits with their bias so far, if there is a bias
  uint32_t slots;

  __device__ Table(uint32_t* shared, const EditLogits& p, uint32_t capacity, TokenClass tokens)
      : marks(shared),
        biased(reinterpret_cast<float*>(shared + capacity)),
        slots(min(capacity, tokens.size(p.n))),
        keys_(tokens.size(p.n) > capacity ? shared + (p.bias_length > 0 ? 2 : 1) * capacity : nullptr),
        tokens_(tokens),
        n_(p.n) {}

  __device__ void clear() const {
    for (uint32_t slot = threadIdx.x; slot < slots; slot += blockDim.x) {
      marks[slot] = 0;
      if (keys_) keys_[slot] = kNone;
    }
  }

  __device__ bool owns(uint32_t id) const { return id < n_ && tokens_.has(id); }
  __device__ uint32_t token_at(uint32_t slot) const { return keys_ ? keys_[slot] : tokens_.token_at(slot); }

  // Finds or claims the slot of a token that the table owns. If there is no room, it gives kNone.
  __device__ uint32_t slot_of(uint32_t token) const {
    if (!keys_) return tokens_.place_of(token);
    uint32_t hash = token * 0x9e3779b9;
    hash = (hash ^ hash >> 15) * 0x85ebca6b;
    uint32_t slot = __umulhi(hash, slots);
#pragma unroll 1
    for (int probe = 0; probe < kMostProbes; ++probe, slot = (slot + (hash | 1)) & (slots - 1)) {
      const uint32_t held = atomicCAS(keys_ + slot, kNone, token);
      if (held == kNone || held == token) return slot;
    }
    return kNone;
  }

 private:
  uint32_t* keys_;  // null if each token of the class has a slot of its own
  TokenClass tokens_;
  uint32_t n_;
};

// Calls f(position, id) with the block's threads side by side. Warps stay whole, with ids of -1 past the end.
template <class F>
__device__ __forceinline__ void for_ids(const int32_t* ids, int32_t length, F f) {
  const int32_t threads = blockDim.x, lane = lane_index();
  for (int32_t first = threadIdx.x; first - lane < length; first += kItems * threads) {
    int32_t items[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) items[i] = first + i * threads < length ? ids[first + i * threads] : -1;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (first - lane + i * threads < length) f(first + i * threads, items[i]);
    }
  }
}

// Marks the history and the bias, and raises `end` to the end of the history. Returns whether all that this
// thread read found room.
__device__ bool mark_listed(const EditLogits& p, const Request& request, const Table& table, int32_t* end) {
  bool fits = true;
  int32_t own_end = 0;
  for_ids(request.history, p.history_length, [&](int32_t position, int32_t id) {
    if (request.is_token(id)) own_end = position + 1;
    // Atomics on one address take turns, so the first lane of a run of equal ids marks all of it.
    const int32_t before = __shfl_up_sync(kAllLanes, id, 1);
    const bool is_first = lane_index() == 0 || id != before || position == request.prompt_length;
    const uint32_t later_runs = __ballot_sync(kAllLanes, is_first) >> lane_index() >> 1;
    if (!is_first || !table.owns(id) || !fits) return;
    const uint32_t slot = table.slot_of(id);
    if (slot == kNone) {
      fits = false;
    } else if (position < request.prompt_length) {
      atomicOr(table.marks + slot, kInPrompt);
    } else {
      atomicAdd(table.marks + slot, later_runs ? __ffs(later_runs) : kWarp - lane_index());
    }
  });
  if (request.ngram > 0) {
    own_end = warp_max(own_end);
    if (lane_index() == 0) atomicMax(end, own_end);
  }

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

__device__ void ban_repeats(const Request& request, const Table& table, int32_t end) {
  const int32_t count = request.ngram - 1;
  for (uint32_t position = uint32_t(count) + threadIdx.x; position < end; position += blockDim.x) {
    const int32_t id = request.history[position];
    if (!table.owns(id) || !request.follows_like(position, end, min(count, 1))) continue;
    // A history that goes round in a loop has many long matches. One is enough for each token.
    Marks* const marks = table.marks + table.slot_of(id);
    if (!(atomicOr(marks, 0) & kBanned) && request.follows_like(position, end, count))
      atomicOr(marks, kBanned);
  }
}

// Sums of floats depend on their order. So where a token has several values, the warps take turns, and so do
// the lanes that have the same token.
template <class Word>
__device__ void add_bias(const EditLogits& p, const Request& request, const Table& table,
                         const Word* logits) {
  for (uint32_t slot = threadIdx.x; slot < table.slots; slot += blockDim.x) {
    if (table.marks[slot] & kBiasedAgain) table.biased[slot] = to_float(logits[table.token_at(slot)], p.type);
  }
  for (int32_t first = 0; first < p.bias_length; first += blockDim.x) {
    const int32_t i = first + threadIdx.x, id = i < p.bias_length ? request.bias_ids[i] : -1;
    const float value = table.owns(id) ? request.bias_values[i] : kBan;
    const uint32_t slot = value == kBan ? kNone : table.slot_of(id);
    const bool waits = slot != kNone && table.marks[slot] & kBiasedAgain;
    if (slot != kNone && !waits) table.biased[slot] = to_float(logits[id], p.type) + value;
    if (!any_in_block(waits)) continue;

    const uint32_t same = __match_any_sync(kAllLanes, waits ? slot : kNone);
    const int32_t turn = waits ? __popc(same & ((1u << lane_index()) - 1)) : -1, last_turn = warp_max(turn);
    for (uint32_t warp = 0; warp < blockDim.x / kWarp; ++warp) {
      for (int32_t now = 0; warp == threadIdx.x / kWarp && now <= last_turn; ++now) {
        if (now == turn) table.biased[slot] += value;
        __syncwarp();
      }
      __syncthreads();
    }
  }
}

template <class Word>
__device__ void edit_marked(const EditLogits& p, const Request& request, const Table& table, Word* logits) {
  for (uint32_t first = threadIdx.x; first < table.slots; first += kItems * blockDim.x) {
    uint32_t tokens[kItems], allowed[kItems];
    Word bits[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t slot = first + i * blockDim.x;
      const bool is_touched = slot < table.slots && request.penalties.touch(table.marks[slot]);
      tokens[i] = is_touched ? table.token_at(slot) : 0;
      allowed[i] = !is_touched ? 0 : request.mask.words ? request.mask.word(tokens[i] / 32) : UINT32_MAX;
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) bits[i] = allowed[i] >> tokens[i] % 32 & 1 ? logits[tokens[i]] : 0;
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (!(allowed[i] >> tokens[i] % 32 & 1)) continue;
      const uint32_t slot = first + i * blockDim.x;
      const Marks marks = table.marks[slot];
      const float biased = marks & kBiased ? table.biased[slot] : to_float(bits[i], p.type);
      logits[tokens[i]] = from_float<Word>(request.penalties.apply(biased, marks), p.type);
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kMaxThreads)
    table_kernel(const __grid_constant__ EditLogits p, const uint32_t class_bits, const uint32_t slots) {
  extern __shared__ uint32_t shared[];
  __shared__ int32_t end;

  const int64_t row = blockIdx.x >> class_bits;
  const Request request(p, row, EntryOf{});
  Word* const logits = reinterpret_cast<Word*>(p.logits) + row * p.n;
  if (threadIdx.x == 0) end = 0;

  for (TokenClass tokens{blockIdx.x & ((1u << class_bits) - 1), class_bits};;) {
    const Table table(shared, p, slots, tokens);
    table.clear();
    __syncthreads();
    if (any_in_block(!mark_listed(p, request, table, &end))) {
      tokens.split();
      continue;
    }
    if (request.ngram > 0) {
      ban_repeats(request, table, end);
      __syncthreads();
    }
    if (p.bias_length > 0) add_bias(p, request, table, logits);  // ends with a barrier
    edit_marked(p, request, table, logits);
    if (!tokens.advance(class_bits)) return;
    __syncthreads();
  }
}

}  // namespace

void edit_by_table(const EditLogits& p, Stream stream) {
  with_logit_word(p.type, [&]<class Word>(Word) {
    TablePlan plan(p, multiprocessors(), shared_room(table_kernel<Word>));
    if (plan.is_hashed && has_bad_luck("luck.uneven_classes")) {
      plan.slots = std::max<uint32_t>(plan.slots / 16, TablePlan::kLeastSlots);
    }
    launch(table_kernel<Word>, {p.rows << plan.class_bits, plan.threads, plan.shared_bytes}, stream, p,
           plan.class_bits, plan.slots);
  });
}

}  // namespace gatherops::editing
