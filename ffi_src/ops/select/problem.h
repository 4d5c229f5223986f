// The elements that a stable sort along the middle axis of [outer, n, inner] would put at a few ranks. They
// keep their bits, so among zeros and among NaNs, which share a key, the order of the input decides.
#pragma once

#include "base/batch_map.h"
#include "base/keys.h"
#include "base/workspace.h"

namespace gatherops {

struct Select {
  static constexpr int kMaxRanks = 32;

  int64_t outer;
  int64_t n;  // from 1 to 2^31 - 1
  int64_t inner;
  int count;  // of each row's ranks, from 1 to kMaxRanks
  KeyType type;
  Batched x;             // [outer, n, inner]
  const int32_t* ranks;  // [outer, count, inner], but for the dimensions that the two maps share
  BatchMap ranks_outer, ranks_inner;
  int64_t ranks_stride;  // between two ranks of a row
  void* out;             // [outer, count, inner]
  Workspace scratch;     // rows() * scratch_size(...)

  GATHEROPS_HD int64_t rows() const { return outer * inner; }

  static ScratchSize scratch_size(int64_t n, int key_bytes);
};

// One row of a problem.
template <class Key>
class SelectRow {
 public:
  // `map(batch_map, entry)` applies a BatchMap.
  template <class Map>
  GATHEROPS_HD SelectRow(const Select& p, int64_t outer, int64_t inner, Map map)
      : p_(p),
        x_(reinterpret_cast<const Key*>(p.x.data) + map(p.x.map, outer) * p.n * p.inner + inner),
        ranks_(p.ranks + map(p.ranks_outer, outer) * p.count * p.ranks_stride + map(p.ranks_inner, inner)),
        out_(static_cast<Key*>(p.out) + outer * p.count * p.inner + inner) {}

  GATHEROPS_HD const Key& operator[](int64_t position) const { return x_[position * p_.inner]; }
  GATHEROPS_HD uint32_t rank(int i) const { return clamp(ranks_[i * p_.ranks_stride], 0, p_.n - 1); }
  GATHEROPS_HD Key& result(int i) const { return out_[i * p_.inner]; }

 private:
  const Select& p_;
  const Key* x_;
  const int32_t* ranks_;
  Key* out_;
};

void run(const Select&, const ThreadPool&);
void run(const Select&, Stream);

}  // namespace gatherops
