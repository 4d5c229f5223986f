// Demultiplex, which writes every result once: a slice where its id picks that result, and zeros elsewhere.
// Wide slices go to the copy engine. For narrow ones, reading an id for each slice of each result would cost
// more than the stores, so a thread loads a few words and takes the results in turn.
#include "engines/copy/cuda/table.cuh"
#include "ops/multiplex/plan.h"
#include "ops/multiplex/problem.h"

namespace gatherops {
namespace {

using namespace multiplexing;

constexpr int kThreads = 256, kWordsPerThread = 4;
constexpr int kResultsPerBlock = 16;

// For the results from `first` on. A stack is one array, with `stacked` results in each of its entries.
template <class Index>
struct DemultiplexSource {
  const std::byte* updates;
  Index count, slice_bytes, first;
  Divisor<Index> rows, stacked;
  PickReader<Index> pick;
  EntryMap<Index> own_entry;

  DemultiplexSource(const Demultiplex& p, size_t first)
      : updates(p.updates.data),
        count(p.picks.count),
        slice_bytes(p.slice_bytes),
        first(first),
        rows(p.rows),
        stacked(p.stacked ? p.picks.limit : 1),
        pick(p.picks, p.batch),
        own_entry(p.updates.map, p.batch) {}

  // Rows without an id read the last one's, in vain, which spares a branch.
  __device__ Index id(Index entry, Index row) const {
    const Index picked = pick(entry * count + min(row, count - 1));
    return row < count ? picked : kNoPick<Index>;
  }

  __device__ const std::byte* update(Index entry, Index row) const {
    return slice_at(updates, own_entry(entry) * count + min(row, count - 1), slice_bytes);
  }

  __device__ Origin locate(Index slice, int part) const {
    const Index result = rows.quotient(slice), row = rows.remainder(slice), entry = stacked.quotient(result);
    return {update(entry, row), id(entry, row) != first + part + stacked.remainder(result)};
  }
};

struct WordPlan {
  uint32_t words;  // in all entries of one result
  uint32_t results;
  Divisor<uint32_t> width;
  Divisor<uint32_t> groups;  // of kResultsPerBlock results
};

template <class Word>
__global__ void __launch_bounds__(kThreads)
    demultiplex_words(WordPlan plan, DemultiplexSource<CompactIndex> source,
                      const __grid_constant__ Results<kFewArrays> outs) {
  const uint32_t first_word = plan.groups.quotient(blockIdx.x) * kWordsPerThread * kThreads + threadIdx.x;
  const uint32_t first_result = plan.groups.remainder(blockIdx.x) * kResultsPerBlock;
  const uint32_t entry_words = source.rows.value() * plan.width.value(), stacked = source.stacked.value();

  Word held[kWordsPerThread];
  uint32_t place[kWordsPerThread], target[kWordsPerThread];
#pragma unroll
  for (int k = 0; k < kWordsPerThread; ++k) {
    const uint32_t i = min(first_word + k * kThreads, plan.words - 1), slice = plan.width.quotient(i);
    const uint32_t entry = source.rows.quotient(slice), row = source.rows.remainder(slice);
    held[k] = __ldg(reinterpret_cast<const Word*>(source.update(entry, row)) + plan.width.remainder(i));
    target[k] = source.id(entry, row);
    place[k] = i + entry * (stacked - 1) * entry_words;
  }

  const uint32_t end_result = min(plan.results, first_result + kResultsPerBlock);
#pragma unroll 1
  for (uint32_t result = first_result; result < end_result; ++result) {
    Word* out = stacked > 1 ? reinterpret_cast<Word*>(outs.arrays[0]) + result * entry_words
                            : reinterpret_cast<Word*>(outs.arrays[result]);
#pragma unroll
    for (int k = 0; k < kWordsPerThread; ++k) {
      if (first_word + k * kThreads < plan.words) out[place[k]] = target[k] == result ? held[k] : Word{};
    }
  }
}

template <int kCapacity>
Results<kCapacity> results_from(const Demultiplex& p, size_t first) {
  Results<kCapacity> results{static_cast<int>(std::min<size_t>(kCapacity, p.outs.size() - first))};
  std::copy_n(p.outs.begin() + first, results.parts, results.arrays);
  return results;
}

// Returns false, having done nothing, if the slices suit the engine better.
bool try_words(const Demultiplex& p, const Copy& copy, Stream stream) {
  const DemultiplexSource<CompactIndex> source(p, 0);
  const Results<kFewArrays> outs = results_from<kFewArrays>(p, 0);
  const int word_bytes = common_word_bytes(p.slice_bytes | copy.source_bits | outs.address_bits());
  const int64_t width = p.slice_bytes / word_bytes;
  const bool narrow = word_bytes == kVectorBytes || width < kMinEngineWords;
  if (!take_path("demultiplex.words", narrow && are_compact({copy.slices * width}))) return false;
  const int64_t words = p.batch * p.rows * width, groups = ceil_div(p.picks.limit, kResultsPerBlock);
  const WordPlan plan{uint32_t(words), uint32_t(p.picks.limit), Divisor<uint32_t>(width),
                      Divisor<uint32_t>(groups)};
  with_items<1, 2, 4, 8, 16>(word_bytes, [&](auto bytes) {
    launch(demultiplex_words<WordOf<bytes>>, {ceil_div(words, kWordsPerThread * kThreads) * groups, kThreads},
           stream, plan, source, outs);
  });
  return true;
}

}  // namespace

void run(const Demultiplex& p, Stream stream) {
  const Copy copy{p.batch * (p.stacked ? p.picks.limit : 1) * p.rows, p.slice_bytes,
                  address_of(p.updates.data)};
  if (p.picks.count == 0) {
    for (std::byte* out : p.outs) check(cudaMemsetAsync(out, 0, copy.slices * p.slice_bytes, stream));
    return;
  }
  const bool compact = p.outs.size() <= kFewArrays && is_compact(p.picks, p.batch) &&
                       is_compact(p.updates.map, p.batch) && are_compact({copy.slices, p.slice_bytes});
  if (compact && try_words(p, copy, stream)) return;
  for (size_t first = 0; first < p.outs.size(); first += kManyArrays) {
    copy_through_table(copy, DemultiplexSource<GeneralIndex>(p, first), results_from<kManyArrays>(p, first),
                       stream);
  }
}

}  // namespace gatherops
