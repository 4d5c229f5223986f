// The mask of edit_logits alone. The logits of all rows are one run of aligned vectors, however long a row
// is.
//
// A vector is read and written only if the mask bans some of its tokens, and only written if it bans all. A
// grammar's masks are mostly of whole runs, so that is often far less than a copy. The few vectors that hold
// the end of a row are written by element.
#include "ops/edit_logits/cuda/kernels.cuh"

namespace gatherops::editing {
namespace {

constexpr int kThreads = 256, kItems = 4;

// Bans what the mask says from position `first` up to `last` of all rows' logits.
template <class Word>
__device__ void mask_elements(const EditLogits& p, Divisor<uint64_t> n, int64_t first, int64_t last) {
  int64_t row = n.quotient(first);
  for (uint32_t token = first - row * p.n; first < last; ++row, token = 0) {
    const auto mask = of_row<Mask>(p, row);
    for (; token < p.n && first < last; ++token, ++first) {
      if (!mask.allows(token)) reinterpret_cast<Word*>(p.logits)[first] = from_float<Word>(kBan, p.type);
    }
  }
}

// The first vector begins `skew` elements before the logits.
template <class Word>
__global__ void __launch_bounds__(kThreads)
    mask_kernel(const __grid_constant__ EditLogits p, const Divisor<uint64_t> n, const int skew) {
  constexpr int kSize = kPerVector<Word>, kStep = kThreads * kSize;
  constexpr uint32_t kAll = (1 << kSize) - 1;
  const int64_t start = int64_t{blockIdx.x} * (kItems * kStep) + int(threadIdx.x) * kSize - skew;
  Word* const logits = reinterpret_cast<Word*>(p.logits);

  uint32_t low[kItems], high[kItems], shift[kItems], not_in_one_row = 0;
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    const int64_t first = start + i * kStep, row = n.quotient(max(first, int64_t{0}));
    const uint32_t token = first - row * p.n;
    low[i] = high[i] = UINT32_MAX;
    shift[i] = token % 32;
    if (row >= p.rows) continue;
    if (first < 0 || token + kSize > p.n) {
      not_in_one_row |= 1 << i;
      continue;
    }
    const auto mask = of_row<Mask>(p, row);
    low[i] = mask.word(token / 32);
    if (shift[i] + kSize > 32) high[i] = mask.word(token / 32 + 1);
  }

  uint32_t kept[kItems];
  Vector vectors[kItems];
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    kept[i] = __funnelshift_r(low[i], high[i], shift[i]) & kAll;
    vectors[i] = {};
    if (kept[i] != 0 && kept[i] != kAll) vectors[i] = *reinterpret_cast<Vector*>(logits + start + i * kStep);
  }
  const Word banned = from_float<Word>(kBan, p.type);
#pragma unroll
  for (int i = 0; i < kItems; ++i) {
    if (kept[i] == kAll) continue;
    *reinterpret_cast<Vector*>(logits + start + i * kStep) = masked(vectors[i], kept[i], banned);
  }

  for (; not_in_one_row; not_in_one_row &= not_in_one_row - 1) {
    const int64_t first = start + (__ffs(not_in_one_row) - 1) * kStep;
    mask_elements<Word>(p, n, max(first, int64_t{0}), min(first + kSize, p.rows * p.n));
  }
}

}  // namespace

void apply_mask(const EditLogits& p, Stream stream) {
  with_logit_word(p.type, [&]<class Word>(Word) {
    const int skew = address_of(p.logits) % kVectorBytes / sizeof(Word);
    const int64_t blocks = ceil_div(skew + p.rows * p.n, kThreads * kItems * kPerVector<Word>);
    launch(mask_kernel<Word>, {blocks, kThreads}, stream, p, Divisor<uint64_t>(p.n), skew);
  });
}

}  // namespace gatherops::editing
