// edit_logits for rows that list any number of ids. A block gathers the marks of one class of a row's tokens
// (see table.cuh), and then edits the logit of each marked slot. If a hash table overflows, the block has
// changed no logit yet, and takes its class in two halves.
//
// A logit is read and written once if an edit applies to it, and otherwise not written. There is no scratch.
#include "base/paths.h"
#include "ops/edit_logits/cuda/table.cuh"

namespace gatherops::editing {
namespace {

// A thread has kItems loads in flight.
template <int kItems, class Word>
__device__ __forceinline__ void edit_marked(const EditLogits& p, const Request& request,
                                            const Table<Word>& table) {
  const Marks touching = request.penalties.touching();
#pragma unroll 1
  for (uint32_t first = threadIdx.x; first < table.slots; first += kItems * blockDim.x) {
    uint32_t tokens[kItems];
    Word bits[kItems];
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      const uint32_t slot = first + i * blockDim.x;
      tokens[i] = slot < table.slots && table.marks[slot] & touching ? table.token_at(slot) : kNone;
      bits[i] = tokens[i] == kNone ? 0 : table.logits[tokens[i]];
    }
#pragma unroll
    for (int i = 0; i < kItems; ++i) {
      if (tokens[i] == kNone) continue;
      table.logits[tokens[i]] = table.edited(first + i * blockDim.x, bits[i], request.penalties, p.type);
    }
  }
}

// The plan comes first, where it shares its cache line with the problem's sizes.
template <class Word, int kItems>
__global__ void __launch_bounds__(TablePlan::kMaxThreads, 1)
    table_kernel(const TablePlan plan, const __grid_constant__ EditLogits p) {
  extern __shared__ uint4 shared[];
  uint32_t* const words = reinterpret_cast<uint32_t*>(shared);
  const int64_t row = blockIdx.x >> plan.class_bits;
  prefetch_history(p, row);
  const auto request = of_row<Request>(p, row);

  for (TokenClass tokens{blockIdx.x & ((1u << plan.class_bits) - 1), plan.class_bits};;) {
    const uint32_t size = tokens.size(p.n);
    const Table<Word> table{words,
                            reinterpret_cast<float*>(words + plan.slots),
                            size > plan.slots ? words + (p.bias_length > 0 ? 2 : 1) * plan.slots : nullptr,
                            min(size, plan.slots),
                            tokens,
                            0,
                            p.n,
                            reinterpret_cast<Word*>(p.logits) + row * p.n,
                            plan.prefetches};
    table.clear();
    if (!fill<kItems>(table, p, request)) {
      tokens.split();
      continue;
    }
    edit_marked<kItems>(p, request, table);
    if (!tokens.advance(plan.class_bits)) return;
    __syncthreads();
  }
}

}  // namespace

void edit_by_table(const EditLogits& p, Stream stream) {
  with_logit_word(p.type, [&]<class Word>(Word) {
    TablePlan plan(p, multiprocessors(), shared_room(table_kernel<Word, 4>));
    // Splitting ends at one chunk, so a table that can overflow must hold that.
    if (plan.is_hashed && plan.slots > TokenClass::kChunk && has_bad_luck("luck.uneven_classes")) {
      plan.slots = std::max<uint32_t>(plan.slots / 16, TokenClass::kChunk);
    }
    // What was prefetched needs no loads side by side, and a shorter kernel starts sooner.
    const auto kernel = plan.prefetches ? table_kernel<Word, 1> : table_kernel<Word, 4>;
    launch(kernel, {p.rows << plan.class_bits, plan.threads, plan.shared_bytes}, stream, plan, p);
  });
}

}  // namespace gatherops::editing
