// What one row asks for, and the arithmetic that all kernels share.
//
// A kernel first gathers all that the row says about a token in one word, the token's marks. Then it reads
// the token's logit once, and writes it once.
#pragma once

#include <limits>

#include "ops/edit_logits/problem.h"

namespace gatherops::editing {

using Marks = uint32_t;

constexpr Marks kCount = EditLogits::kMaxLength;  // the bits that count the token from `prompt_length` on
constexpr Marks kInPrompt = 1u << 28;
constexpr Marks kBanned = 1u << 29;
constexpr Marks kBiased = 1u << 30;
constexpr Marks kBiasedAgain = 1u << 31;

constexpr float kBan = -std::numeric_limits<float>::infinity();

// A product that is rounded before it is added to anything, so that all backends give the same bits.
GATHEROPS_HD float rounded_product(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fmul_rn(a, b);
#else
  return a * b;
#endif
}

struct Penalties {
  float repetition, presence, frequency;

  // A NaN turns a penalty off.
  GATHEROPS_HD bool scales() const { return repetition > 0 && repetition != 1; }
  GATHEROPS_HD static bool is_on(float subtracted) { return subtracted < 0 || subtracted > 0; }
  GATHEROPS_HD bool subtracts() const { return is_on(presence) || is_on(frequency); }

  // The marks with which an edit applies to a token. Without any of them, its logit must keep its bits.
  GATHEROPS_HD Marks touching() const {
    return kBanned | kBiased | (scales() ? kInPrompt | kCount : 0) | (subtracts() ? kCount : 0);
  }

  // `logit` already holds the bias.
  GATHEROPS_HD float apply(float logit, Marks marks) const {
    if (marks & (kInPrompt | kCount) && scales()) {
      logit = logit > 0 ? logit / repetition : rounded_product(logit, repetition);
    }
    if (marks & kCount && is_on(frequency)) logit -= rounded_product(frequency, marks & kCount);
    if (marks & kCount && is_on(presence)) logit -= presence;
    return marks & kBanned ? kBan : logit;
  }
};

// `entry_of(operand.map, row)` says which of the operand's entries belongs to the row.
template <class T, class EntryOf>
GATHEROPS_HD const T* row_of(const RowsOf<T>& operand, int64_t row, EntryOf entry_of) {
  return operand.data + entry_of(operand.map, row) * operand.stride;
}

// One row of the packed mask.
struct Mask {
  const uint32_t* words;
  uint32_t size;

  template <class EntryOf>
  GATHEROPS_HD Mask(const EditLogits& p, int64_t row, EntryOf entry_of)
      : words(row_of(p.allowed, row, entry_of)), size(p.mask_words) {}

  GATHEROPS_HD uint32_t word(uint32_t index) const { return index < size ? words[index] : 0; }
  GATHEROPS_HD bool allows(uint32_t token) const { return word(token / 32) >> token % 32 & 1; }
};

// All else that a row asks for.
struct Request {
  uint32_t n;
  const int32_t *history, *bias_ids;
  const float* bias_values;
  int32_t prompt_length, ngram;
  Penalties penalties;

  template <class EntryOf>
  GATHEROPS_HD Request(const EditLogits& p, int64_t row, EntryOf entry_of)
      : n(p.n),
        history(row_of(p.history, row, entry_of)),
        bias_ids(row_of(p.bias_ids, row, entry_of)),
        bias_values(row_of(p.bias_values, row, entry_of)),
        prompt_length(p.prompt_length.data ? *row_of(p.prompt_length, row, entry_of) : 0),
        ngram(p.ngram.data ? *row_of(p.ngram, row, entry_of) : 0),
        penalties{p.repetition.data ? *row_of(p.repetition, row, entry_of) : 1,
                  p.presence.data ? *row_of(p.presence, row, entry_of) : 0,
                  p.frequency.data ? *row_of(p.frequency, row, entry_of) : 0} {}

  // Any other id is padding.
  GATHEROPS_HD bool is_token(int32_t id) const { return uint32_t(id) < n; }

  // `marks` with the token's occurrence at this position of the history.
  GATHEROPS_HD Marks with_occurrence(Marks marks, int32_t position) const {
    return position < prompt_length ? marks | kInPrompt : marks + 1;
  }

  // The position after the last token of a history of this length.
  GATHEROPS_HD int32_t end_of_history(int32_t length) const {
    while (length > 0 && !is_token(history[length - 1])) --length;
    return length;
  }

  // Whether the `count` ids before `position` are tokens, and the same as those before `end`. With a count of
  // ngram - 1, that bans the token at `position`, which must lie before `end`.
  GATHEROPS_HD bool follows_like(int32_t position, int32_t end, int32_t count) const {
    if (position < count) return false;
    for (int32_t back = 1; back <= count; ++back) {
      const int32_t id = history[position - back];
      if (id != history[end - back] || !is_token(id)) return false;
    }
    return true;
  }
};

}  // namespace gatherops::editing
