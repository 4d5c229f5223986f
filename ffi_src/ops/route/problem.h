// From each visit's expert to a plan: a stable sort by expert, cut off at a capacity and padded.
#pragma once

#include "base/batch_map.h"
#include "base/workspace.h"

namespace gatherops {

// The experts that one entry's visits go to.
class LocalExperts {
 public:
  GATHEROPS_HD LocalExperts(const int32_t* ids, uint32_t first, uint32_t count)
      : ids(ids), first_(first), last_(std::min(count - 1, INT32_MAX - first)), count_(count) {}

  // An id out of range gives `count`. Below the first expert, the difference wraps around past `last_`.
  GATHEROPS_HD uint32_t of_id(uint32_t id) const { return id - first_ <= last_ ? id - first_ : count_; }
  GATHEROPS_HD uint32_t of(uint32_t visit) const { return of_id(ids[visit]); }
  GATHEROPS_HD uint32_t id_of_none() const { return first_ - 1; }

  const int32_t* const ids;

 private:
  uint32_t first_, last_, count_;
};

struct Route {
  int64_t batch;
  uint32_t n;            // visits, from 1 to 2^31 - 1
  uint32_t num_experts;  // from 1 to 2^31 - 1
  uint32_t capacity;     // at most n
  uint32_t rows;         // below 2^31, and enough for any ids
  Divisor<uint32_t> align;
  const int32_t* ids;           // [entries, n]
  const int32_t* first_expert;  // [entries], or null for zero
  int32_t* slots;               // [batch, n]
  int32_t* visits;              // [batch, rows]
  int32_t* sizes;               // [batch, num_experts]
  int32_t* counts;              // [batch, num_experts]
  Workspace scratch;            // batch * routing::scratch_size(...)
  BatchMap ids_map, first_expert_map;

  // The rows of an expert with `count` visits.
  GATHEROPS_HD uint32_t size_of(uint32_t count) const {
    const uint32_t kept = std::min(count, capacity);
    return kept ? (align.quotient(kept - 1) + 1) * align.value() : 0;
  }

  // Takes the entries of the two operands.
  GATHEROPS_HD LocalExperts experts(int64_t of_ids, int64_t of_first) const {
    return LocalExperts(ids + of_ids * n, first_expert ? first_expert[of_first] : 0, num_experts);
  }
};

void run(const Route&, const ThreadPool&);
void run(const Route&, Stream);

}  // namespace gatherops
