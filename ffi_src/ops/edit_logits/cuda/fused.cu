// edit_logits with both a mask and listed ids, in one pass over the logits.
//
// Apart, a long history would cost as much as the mask, since each of its logits is a cache line that is read
// and written back. Here a block gathers the marks of one class of a row's tokens (see table.cuh), while the
// logits that its mask will need are on their way to the L2 cache. It masks them by vectors as mask.cu does.
// Then each thread edits the marked logits of its own vectors, which are still cached. It is chosen for long
// histories, and for batches so small that a second launch would show.
#include "base/paths.h"
#include "ops/edit_logits/cuda/table.cuh"

namespace gatherops::editing {
namespace {

constexpr int kIds = 8;  // that a thread has in flight
constexpr int kThreads = FusedPlan::kMaxThreads;

template <class Word>
__device__ __forceinline__ void prefetch_logits(const Table<Word>& table, Mask mask) {
  constexpr int kStep = 64 / sizeof(Word);  // memory delivers sectors in pairs
#pragma unroll 2
  for (uint32_t slot = threadIdx.x * kStep; slot < table.slots; slot += blockDim.x * kStep) {
    const uint32_t token = table.token_at(slot), word = token < table.n ? mask.word(token / 32) : 0;
    if (word != 0 && word != UINT32_MAX) prefetch_l2(table.logits + token);
  }
}

// A bit for each token of a vector that has one of these marks.
template <int kSize>
__device__ __forceinline__ uint32_t marked_in(const Marks* marks, Marks touching) {
  struct alignas(std::min(4 * kSize, kVectorBytes)) Run {
    Marks at[kSize];
  };
  const Run run = *reinterpret_cast<const Run*>(marks);
  uint32_t marked = 0;
#pragma unroll
  for (int i = 0; i < kSize; ++i) marked |= run.at[i] & touching ? 1 << i : 0;
  return marked;
}

template <class Word>
__device__ __forceinline__ void mask_and_edit(const EditLogits& p, const Penalties& penalties, Mask mask,
                                              const Table<Word>& table) {
  constexpr uint32_t kSize = kPerVector<Word>, kAll = (1 << kSize) - 1;
  // A step is whole chunks, so a thread's vectors are evenly spaced, and begin at the same bit of a mask's
  // word.
  const uint32_t step = blockDim.x * kSize, token_step = step << table.tokens.bits;
  const Marks touching = penalties.touching();
  const Word banned = from_float<Word>(kBan, p.type);
  uint32_t slot = threadIdx.x * kSize, token = table.token_at(slot);
  const uint32_t shift = token % 32, whole_end = max(p.n, kSize - 1) - (kSize - 1);
#pragma unroll 1
  while (slot < table.slots) {
    // `single` has a bit for each logit that is taken on its own: the marked ones, and those at the row's
    // ends.
    const uint32_t first = slot;
    uint32_t single = 0;
#pragma unroll 1
    for (uint32_t bit = 0; bit < 32 && slot < table.slots; bit += kSize, slot += step, token += token_step) {
      if (token >= whole_end) {
        if (token + table.skew < p.n + table.skew) single |= kAll << bit;
        continue;
      }
      const uint32_t high = shift + kSize > 32 ? mask.word(token / 32 + 1) : 0;
      const uint32_t kept = __funnelshift_r(mask.word(token / 32), high, shift) & kAll;
      Vector* const at = reinterpret_cast<Vector*>(table.logits + token);
      const Vector vector = kept != 0 && kept != kAll ? *at : Vector{};
      const uint32_t marked = marked_in<kSize>(table.marks + slot, touching) & kept;
      single |= marked << bit;
      if (kept != kAll) *at = masked(vector, kept, banned);
      if (kept == kAll && marked) prefetch_l2(at);
    }
#pragma unroll 1
    for (; single; single &= single - 1) {
      const uint32_t bit = __ffs(single) - 1, own = first + bit / kSize * step + bit % kSize;
      const uint32_t id = table.token_at(own);
      if (id >= p.n) continue;
      const Word bits = table.logits[id];
      if (!mask.allows(id)) {
        table.logits[id] = banned;
      } else if (table.marks[own] & touching) {
        table.logits[id] = table.edited(own, bits, penalties, p.type);
      }
    }
  }
}

template <class Word>
__global__ void __launch_bounds__(kThreads, resident_blocks(kThreads, FusedPlan::kResident))
    fused_kernel(const uint32_t class_bits, const uint32_t slots, const __grid_constant__ EditLogits p) {
  extern __shared__ uint4 shared[];
  uint32_t* const words = reinterpret_cast<uint32_t*>(shared);
  const int64_t row = blockIdx.x >> class_bits;
  prefetch_history(p, row);
  const auto request = of_row<Request>(p, row);
  const auto mask = of_row<Mask>(p, row);

  Word* const logits = reinterpret_cast<Word*>(p.logits) + row * p.n;
  const Table<Word> table{words,
                          reinterpret_cast<float*>(words + slots),
                          nullptr,
                          slots,
                          {blockIdx.x & ((1u << class_bits) - 1), class_bits},
                          uint32_t(address_of(logits) % kVectorBytes / sizeof(Word)),
                          p.n,
                          logits};
  table.clear();
  prefetch_logits(table, mask);
  fill<kIds>(table, p, request);
  mask_and_edit(p, request.penalties, mask, table);
}

}  // namespace

bool edit_while_masking(const EditLogits& p, Stream stream) {
  bool is_taken = false;
  with_logit_word(p.type, [&]<class Word>(Word) {
    const FusedPlan plan(p, multiprocessors(), shared_room(fused_kernel<Word>));
    is_taken = take_path("edit_logits.fused", plan.suits);
    if (!is_taken) return;
    launch(fused_kernel<Word>, {p.rows << plan.class_bits, plan.threads, plan.shared_bytes}, stream,
           plan.class_bits, plan.slots, p);
  });
  return is_taken;
}

}  // namespace gatherops::editing
