// Sums, minima and maxima of the slices that share an id.
#pragma once

#include "base/batch_map.h"
#include "base/elements.h"
#include "base/workspace.h"
#include "engines/reduce/reduction.h"

namespace gatherops {

// Which slice of the result each update goes to.
struct Targets {
  static constexpr uint32_t kNone = UINT32_MAX;

  const int32_t* ids;  // [entries, count]
  BatchMap map;
  int64_t count;  // below 2^31
  int32_t limit;
  int32_t wrap;       // is added to a negative id
  int32_t low, high;  // then the id is clamped to these, and dropped unless it lies in [0, limit)

  GATHEROPS_HD uint32_t resolve(int32_t id) const {
    const uint32_t target = std::min(std::max(id < 0 ? id + wrap : id, low), high);
    return target < uint32_t(limit) ? target : kNone;
  }
};

// out[b, s] reduces updates[b, m] over all m whose target is s. Where there is none, it is zero in a sum, and
// otherwise the type's lowest or highest value. A sum of floats is the same on every run, and is in at least
// float32.
struct ScatterReduce {
  int64_t batch;
  Targets targets;
  int64_t width;  // elements in a slice
  Reduction reduction;
  KeyType type;       // no float64 in a sum
  Batched updates;    // [entries, targets.count, width]; null for int32 ones, whose sums count the ids
  std::byte* out;     // [batch, targets.limit, width]
  Workspace scratch;  // batch * scattering::scratch_size(...)

  GATHEROPS_HD bool adds_floats() const { return reduction == Reduction::kSum && type.infinity; }

  // XLA's scatter has a routine of its own for the maximum of float32, which writes the usual NaN.
  template <class Word>
  ReductionCodec<Word> codec() const {
    return {reduction, type, reduction == Reduction::kMax && type.bytes == 4};
  }

  GATHEROPS_HD FloatType float_type() const {
    constexpr uint64_t kFloat16Infinity = 0x7c00;
    return type.bytes == 4                     ? FloatType::kF32
           : type.infinity == kFloat16Infinity ? FloatType::kF16
                                               : FloatType::kBF16;
  }
};

void run(const ScatterReduce&, const ThreadPool&);
void run(const ScatterReduce&, Stream);

}  // namespace gatherops
