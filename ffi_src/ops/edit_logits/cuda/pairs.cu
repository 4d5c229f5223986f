// edit_logits for rows that list only a few ids: a thread for each id, which compares it with all the others.
//
// The thread of a token's first mention edits it. That needs no shared memory and no barrier, so one block
// serves many rows. The ids are read once from memory, and again from the L1 cache for each thread.
#include "ops/edit_logits/cuda/kernels.cuh"

namespace gatherops::editing {
namespace {

constexpr int kThreads = 256;

template <class Word>
__global__ void __launch_bounds__(kThreads)
    pairs_kernel(const __grid_constant__ EditLogits p, const Divisor<uint64_t> listed) {
  const uint64_t thread = uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  const int64_t row = listed.quotient(thread);
  if (row >= p.rows) return;
  const auto request = of_row<Request>(p, row);
  const int32_t own = listed.remainder(thread), own_bias = own - p.history_length;
  const int32_t token = own_bias < 0 ? request.history[own] : request.bias_ids[own_bias];
  if (!request.is_token(token)) return;

  const int32_t end = request.ngram > 0 ? request.end_of_history(p.history_length) : 0;
  Marks marks = 0;
  for (int32_t position = 0; position < p.history_length; ++position) {
    if (request.history[position] != token) continue;
    if (position < own) return;
    marks = request.with_occurrence(marks, position);
    if (request.ngram > 0 && request.follows_like(position, end, request.ngram - 1)) marks |= kBanned;
  }
  for (int32_t i = 0; i < own_bias; ++i) {
    if (request.bias_ids[i] == token) return;
  }

  Word& bits = reinterpret_cast<Word*>(p.logits)[row * p.n + token];
  float logit = to_float(bits, p.type);
  for (int32_t i = max(own_bias, 0); i < p.bias_length; ++i) {
    if (request.bias_ids[i] != token) continue;
    logit += request.bias_values[i];
    marks |= request.bias_values[i] == kBan ? kBanned : kBiased;
  }
  if (marks & request.penalties.touching())
    bits = from_float<Word>(request.penalties.apply(logit, marks), p.type);
}

}  // namespace

void edit_by_pairs(const EditLogits& p, Stream stream) {
  with_logit_word(p.type, [&]<class Word>(Word) {
    launch(pairs_kernel<Word>, {ceil_div(p.rows * p.listed(), kThreads), kThreads}, stream, p,
           Divisor<uint64_t>(p.listed()));
  });
}

}  // namespace gatherops::editing
