// The blocks of edit_logits own each token once, however their classes split, and their tables fit.
#include <cassert>
#include <vector>

#include "ops/edit_logits/plan.h"

using namespace gatherops;
using namespace gatherops::editing;

// Classes split at uneven depths, as they would when some tables overflow.
void check_classes(uint32_t n, uint32_t first_bits) {
  std::vector<int> owners(n);
  for (uint32_t block = 0; block < 1u << first_bits; ++block) {
    TokenClass tokens{block, first_bits};
    do {
      while (tokens.bits < first_bits + (tokens.number + n) % 5) tokens.split();
      for (uint32_t place = 0; place < tokens.size(n); ++place) {
        const uint32_t token = tokens.token_at(place);
        assert(tokens.has(token) && tokens.place_of(token) == place);
        if (token < n) ++owners[token];
      }
    } while (tokens.advance(first_bits));
  }
  for (const int count : owners) assert(count == 1);
}

void check_plan(const EditLogits& p, int room) {
  const TablePlan plan(p, 132, room);
  const uint32_t size = TokenClass{0, plan.class_bits}.size(p.n);
  assert(plan.is_hashed ? std::has_single_bit(plan.slots) && plan.slots < size : plan.slots == size);
  assert(plan.shared_bytes == plan.slots * 4 * (1 + plan.is_hashed + (p.bias_length > 0)));
  assert(plan.shared_bytes <= room && plan.threads % 32 == 0 && plan.threads <= TablePlan::kMaxThreads);

  const FusedPlan fused(p, 132, room);
  assert(int64_t{fused.slots} << fused.class_bits >= int64_t{p.n} + FusedPlan::kMostSkew);
  assert(fused.shared_bytes <= room && fused.threads % 32 == 0 && fused.threads <= FusedPlan::kMaxThreads);
}

int main() {
  for (uint32_t n : {1, 128, 129, 1000, 50257, 151936, INT32_MAX}) {
    for (uint32_t bits : {0, 1, 4}) check_classes(n % 200'000, bits);
    for (int32_t history : {0, 1, 33, 2048, 40'000, 1'000'000, EditLogits::kMaxLength}) {
      for (int32_t biases : {0, 1, 300, EditLogits::kMaxLength}) {
        for (int64_t rows : {1, 64, 100'000}) {
          const EditLogits p{.rows = rows, .n = n, .bias_length = biases, .history_length = history};
          for (int room : {63 << 10, 226 << 10}) check_plan(p, room);
        }
      }
    }
  }
}
