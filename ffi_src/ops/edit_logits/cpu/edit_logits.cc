// edit_logits on the CPU. A hash table gathers the marks of the tokens that a row lists, and then each of
// those logits is edited once. The mask is a pass of its own, which skips the words that allow everything.
#include <array>
#include <cfloat>
#include <vector>

#include "base/cpu/thread_pool.h"
#include "base/cpu/vectors.h"
#include "engines/logits/cpu/row.h"
#include "ops/edit_logits/request.h"

namespace gatherops {
namespace {

using namespace editing;

constexpr int64_t kCostOfId = 64;  // in bytes copied, since each may touch a cache line

// The Request or the Mask of a row.
template <class T>
T of_row(const EditLogits& p, int64_t row) {
  return T(p, row, [&](int32_t map, int64_t row) { return map < 0 ? row : p.maps[map](row); });
}

// The tokens that one row lists.
class Table {
 public:
  struct Slot {
    uint32_t token;
    Marks marks;  // 0 in a free slot
    float biased;
  };

  // At least half of the slots stay free, unless each token of the vocabulary has its own.
  explicit Table(const EditLogits& p)
      : slots_(std::bit_ceil(std::min<uint32_t>(2 * p.listed(), p.n))), is_hashed_(slots_.size() < p.n) {
    used_.reserve(slots_.size());
  }

  // The caller must mark the slot.
  Slot& operator[](uint32_t token) {
    uint32_t i = is_hashed_ ? uint64_t{token * 0x9e3779b9} * slots_.size() >> 32 : token;
    for (uint32_t step = 1; slots_[i].marks && slots_[i].token != token; ++step) {
      i = (i + step) & (slots_.size() - 1);
    }
    if (!slots_[i].marks) {
      slots_[i].token = token;
      used_.push_back(i);
    }
    return slots_[i];
  }

  // Calls `f` with each token's slot, and empties the table.
  template <class F>
  void drain(F f) {
    for (const uint32_t i : used_) f(std::exchange(slots_[i], {}));
    used_.clear();
  }

 private:
  std::vector<Slot> slots_;
  bool is_hashed_;
  std::vector<uint32_t> used_;
};

// Calls `ban` with each token that follows an earlier copy of the history's last ngram - 1 tokens. This is
// the search of Knuth, Morris and Pratt, so its time does not depend on how long they are.
template <class Ban>
void for_repeats(const Request& request, int32_t length, std::vector<int32_t>& borders, Ban ban) {
  const int32_t end = request.end_of_history(length), count = request.ngram - 1;
  if (count >= end) return;
  const int32_t* const context = request.history + end - count;
  if (!std::all_of(context, context + count, [&](int32_t id) { return request.is_token(id); })) return;

  // How much of the context is matched after one more id. `borders[i]` is the longest start of the context
  // that its first i tokens end with, other than all of them.
  const auto extended = [&](int32_t matched, int32_t id) {
    while (matched > 0 && (matched == count || context[matched] != id)) matched = borders[matched];
    return matched + (matched < count && context[matched] == id);
  };
  borders.assign(count + 1, 0);
  for (int32_t i = 1; i < count; ++i) borders[i + 1] = extended(borders[i], context[i]);
  for (int32_t position = 0, matched = 0; position < end; ++position) {
    const int32_t id = request.history[position];
    if (matched == count && request.is_token(id)) ban(id);
    matched = extended(matched, id);
  }
}

template <class Format>
void edit_listed(const EditLogits& p, int64_t begin, int64_t end) {
  const KeepSubnormals as_on_a_gpu(FLT_TRUE_MIN);
  Table table(p);
  std::vector<int32_t> borders;
  for (int64_t row = begin; row < end; ++row) {
    const auto request = of_row<Request>(p, row);
    const Marks touching = request.penalties.touching();
    auto* const logits = reinterpret_cast<typename Format::Stored*>(p.logits) + row * p.n;
    const auto logit = [&](uint32_t token) { return static_cast<float>(Format::widen(logits[token])); };

    for (int32_t i = 0; i < p.bias_length; ++i) {
      if (!request.is_token(request.bias_ids[i])) continue;
      Table::Slot& slot = table[request.bias_ids[i]];
      slot.biased = (slot.marks & kBiased ? slot.biased : logit(slot.token)) + request.bias_values[i];
      slot.marks |= request.bias_values[i] == kBan ? kBanned : kBiased;
    }
    const int32_t counted = touching & kCount ? p.history_length : 0;
    for (int32_t position = 0; position < counted; ++position) {
      if (!request.is_token(request.history[position])) continue;
      Marks& marks = table[request.history[position]].marks;
      marks = request.with_occurrence(marks, position);
    }
    if (request.ngram > 0) {
      for_repeats(request, p.history_length, borders, [&](int32_t token) { table[token].marks |= kBanned; });
    }
    table.drain([&](const Table::Slot& slot) {
      if (!(slot.marks & touching)) return;
      const float biased = slot.marks & kBiased ? slot.biased : logit(slot.token);
      logits[slot.token] = Format::narrow(request.penalties.apply(biased, slot.marks));
    });
  }
}

// A table of single bits lets the compiler test a vector of tokens against a word at once.
constexpr auto kBitOfToken = [] {
  std::array<uint32_t, 32> bits{};
  for (int i = 0; i < 32; ++i) bits[i] = 1u << i;
  return bits;
}();

// `begin` and `end` count runs of 32 tokens, of which each row has `runs`.
template <class Word>
void apply_mask(const EditLogits& p, Word banned, int64_t runs, int64_t begin, int64_t end) {
  for_row_parts(begin, end, runs, [&](int64_t row, int64_t first, int64_t last) {
    const auto mask = of_row<Mask>(p, row);
    for (int64_t run = first; run < last; ++run) {
      const uint32_t word = mask.word(run);
      if (word == UINT32_MAX) continue;
      Word* const logits = reinterpret_cast<Word*>(p.logits) + row * p.n + 32 * run;
      const auto select = [&](int count) {
        for (int i = 0; i < count; ++i) {
          const Word kept = -Word{(word & kBitOfToken[i]) != 0};
          logits[i] = (logits[i] & kept) | (banned & ~kept);
        }
      };
      32 * (run + 1) <= p.n ? select(32) : select(p.n % 32);
    }
  });
}

}  // namespace

void run(const EditLogits& p, const ThreadPool& pool) {
  with_float(p.type, [&]<class Format>(Format) {
    using Stored = typename Format::Stored;
    using Word = std::conditional_t<sizeof(Stored) == 2, uint16_t,
                                    std::conditional_t<sizeof(Stored) == 4, uint32_t, uint64_t>>;
    if (p.listed() > 0) {
      pool.for_ranges(p.rows, p.listed() * kCostOfId,
                      [&](int64_t begin, int64_t end) { edit_listed<Format>(p, begin, end); });
    }
    if (p.allowed.data) {
      const int64_t runs = ceil_div(p.n, 32);
      const Word banned = std::bit_cast<Word>(Format::narrow(kBan));
      pool.for_ranges(p.rows * runs, 32 * sizeof(Word), [&](int64_t begin, int64_t end) {
        vectorized([&p, banned, runs, begin, end] { apply_mask(p, banned, runs, begin, end); });
      });
    }
  });
}

}  // namespace gatherops
