// Demultiplex. Wide slices go to the copy engine. For narrow ones, looking at an id for every slice of every
// result would cost more than the stores, so a thread keeps its ids and words and visits the results in turn.
#include "copy/engine.cuh"
#include "multiplex/capacity.h"
#include "multiplex/problem.h"

namespace gatherops {
namespace {

constexpr int kMinEngineBytes = 32;
constexpr int kThreads = 256;
constexpr int kWordsPerThread = 4;
constexpr int kResultsPerBlock = 16;

// The results from `first` on. A stack is one array, with `stacked` results in each of its entries.
template <int kCapacity>
struct DemultiplexSource {
  Divisor<uint64_t> rows, stacked;
  int64_t slice_bytes, first;
  Picks picks;
  Batched updates;
  std::byte* arrays[kCapacity];

  __device__ std::byte* out(int part) const { return arrays[part]; }
  __device__ bool is_plain() const {
    return picks.ids.is_int32() && picks.map.is_identity() && updates.map.is_identity();
  }

  __device__ int64_t id(int64_t entry, int64_t row) const {
    return row < picks.count ? picks(entry, row) : Picks::kNothing;
  }

  __device__ const std::byte* update(int64_t entry, int64_t row) const {
    return updates.data + (updates.map(entry) * picks.count + row) * slice_bytes;
  }

  __device__ const std::byte* locate(int64_t slice, int part) const {
    const int64_t result = rows.quotient(slice), row = rows.remainder(slice),
                  entry = stacked.quotient(result);
    return id(entry, row) == first + part + stacked.remainder(result) ? update(entry, row) : nullptr;
  }
};

struct WordPlan {
  int64_t words;  // in all entries of one result
  int64_t results;
  Divisor<uint64_t> width;
  Divisor<uint32_t> groups;  // of kResultsPerBlock results
};

template <class Word, int kCapacity>
__global__ void __launch_bounds__(kThreads)
    demultiplex_words(WordPlan plan, const __grid_constant__ DemultiplexSource<kCapacity> source) {
  const int64_t first_word =
      int64_t{plan.groups.quotient(blockIdx.x)} * kWordsPerThread * kThreads + threadIdx.x;
  const int64_t first_result = int64_t{plan.groups.remainder(blockIdx.x)} * kResultsPerBlock;
  const int64_t entry_words = source.rows.value() * plan.width.value(), stacked = source.stacked.value();

  Word held[kWordsPerThread];
  int64_t place[kWordsPerThread];
  int target[kWordsPerThread];
#pragma unroll
  for (int k = 0; k < kWordsPerThread; ++k) {
    const int64_t i = min(first_word + k * kThreads, plan.words - 1), slice = plan.width.quotient(i);
    const int64_t entry = source.rows.quotient(slice), row = source.rows.remainder(slice);
    const Word* update = reinterpret_cast<const Word*>(source.update(entry, row));
    held[k] = row < source.picks.count ? __ldg(update + plan.width.remainder(i)) : 0;
    target[k] = clamp(source.id(entry, row) - source.first - first_result, -1, kResultsPerBlock);
    place[k] = i + entry * (stacked - 1) * entry_words;
  }

  const int results = min(plan.results - first_result, int64_t{kResultsPerBlock});
  for (int j = 0; j < results; ++j) {
    Word* out = stacked > 1 ? reinterpret_cast<Word*>(source.out(0)) + (first_result + j) * entry_words
                            : reinterpret_cast<Word*>(source.out(first_result + j));
#pragma unroll
    for (int k = 0; k < kWordsPerThread; ++k) {
      if (first_word + k * kThreads < plan.words) out[place[k]] = target[k] == j ? held[k] : 0;
    }
  }
}

template <int kCapacity>
void launch_from(const Demultiplex& p, size_t first, Stream stream) {
  const int arrays = std::min<size_t>(kCapacity, p.outs.size() - first);
  const int64_t stacked = p.stacked ? p.picks.limit : 1;
  DemultiplexSource<kCapacity> source{Divisor<uint64_t>(p.rows),
                                      Divisor<uint64_t>(stacked),
                                      p.slice_bytes,
                                      static_cast<int64_t>(first),
                                      p.picks,
                                      p.updates};
  Copy copy{.slices = p.batch * stacked * p.rows,
            .slice_bytes = p.slice_bytes,
            .source_bits = address_of(p.updates.data),
            .parts = arrays};
  for (int i = 0; i < arrays; ++i) {
    source.arrays[i] = p.outs[first + i];
    copy.out_bits |= address_of(source.arrays[i]);
  }
  if (!take_path("demultiplex.words", p.slice_bytes < kMinEngineBytes)) {
    take_path("demultiplex.engine");
    return copy_slices(copy, source, stream);
  }
  with_word(common_word_bytes(p.slice_bytes | copy.source_bits | copy.out_bits), [&]<class Word>(Word) {
    const int64_t width = p.slice_bytes / sizeof(Word), words = p.batch * p.rows * width;
    const int64_t results = arrays * stacked, groups = ceil_div(results, kResultsPerBlock);
    const WordPlan plan{words, results, Divisor<uint64_t>(width), Divisor<uint32_t>(groups)};
    launch(demultiplex_words<Word, kCapacity>,
           {ceil_div(words, kWordsPerThread * kThreads) * groups, kThreads}, stream, plan, source);
  });
}

}  // namespace

void run(const Demultiplex& p, Stream stream) {
  with_capacity(p.outs.size(), [&](auto capacity) {
    for (size_t first = 0; first < p.outs.size(); first += capacity)
      launch_from<capacity.value>(p, first, stream);
  });
}

}  // namespace gatherops
