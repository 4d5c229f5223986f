// edit_logits: bias, penalties, n-gram bans and a mask of allowed tokens, in place.
#pragma once

#include "base/batch_map.h"
#include "base/elements.h"

namespace gatherops {

// An operand that has some values for each row of the logits.
template <class T>
struct RowsOf {
  const T* data = nullptr;  // null if the operand was left out
  int32_t stride = 0;       // 0 if all rows share their values
  int32_t map = -1;         // its number in `maps`, if only some rows share them
};

struct EditLogits {
  // Of the history and of the bias. A token's count shares a word with four flags.
  static constexpr int32_t kMaxLength = (1 << 28) - 1;

  int64_t rows;
  uint32_t n;  // from 1 to 2^31 - 1
  FloatType type;
  std::byte* logits;  // [rows, n]

  int32_t mask_words, bias_length, history_length;
  RowsOf<uint32_t> allowed;
  RowsOf<int32_t> bias_ids;
  RowsOf<float> bias_values;
  RowsOf<int32_t> history, prompt_length;
  RowsOf<float> repetition, presence, frequency;
  RowsOf<int32_t> ngram;

  // These are large and rarely needed. Behind the rest, they cost a short kernel no cache misses.
  int32_t num_maps = 0;
  BatchMap maps[9];

  // How many ids a row lists. Only their logits can change, apart from the mask.
  GATHEROPS_HD int32_t listed() const { return history_length + bias_length; }
};

void run(const EditLogits&, const ThreadPool&);
void run(const EditLogits&, Stream);

}  // namespace gatherops
