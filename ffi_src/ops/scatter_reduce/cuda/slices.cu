// Scatters wide slices. The ids are sorted, and a team walks along a chunk of them, reading each slice once.
// It combines a run of equal ids in registers, and then adds the total to the table by atomics. So the table
// gets one slice for each target and one for each chunk, however the ids are distributed.
#include "base/cuda/map_entry.cuh"
#include "ops/scatter_reduce/cuda/kernels.cuh"

namespace gatherops::scattering {
namespace {

using namespace reduce;

constexpr int kThreads = 256, kBlocksPerProcessor = 3;
constexpr int kColumns = 4;  // of a thread. They lie a team's width apart, so that atomics are coalesced.
constexpr int kBytesInFlight = 128, kMinChunk = 16;

struct Chunks {
  Divisor<uint64_t> lanes, count;  // of a team, and in an entry
  int64_t length;
};

template <class Word, class Combine>
__global__ void __launch_bounds__(kThreads, kBlocksPerProcessor)
    combine_runs(const __grid_constant__ ScatterReduce p, const __grid_constant__ Chunks chunks,
                 SortedUpdates sorted, const __grid_constant__ ReductionCodec<Word> codec, Word* table) {
  constexpr int kInFlight = kBytesInFlight / kColumns / sizeof(Word);
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, team = chunks.lanes.quotient(thread);
  const int64_t entry = chunks.count.quotient(team), begin = chunks.count.remainder(team) * chunks.length;
  if (entry >= p.batch) return;
  const uint32_t width = p.width, lanes = chunks.lanes.value(), lane = chunks.lanes.remainder(thread);
  const uint32_t length = min(chunks.length, p.targets.count - begin);
  const int64_t first = map_entry(p.targets.map, entry) * p.targets.count + begin;
  const int32_t *ids = sorted.ids + first, *order = sorted.order + first;
  const int64_t first_update = map_entry(p.updates.map, entry) * p.targets.count * width + lane;
  table += entry * p.targets.limit * width + lane;
  const auto has_column = [&](int j) { return lane + j * lanes < width; };

  uint32_t target = Targets::kNone;
  Word totals[kColumns] = {};
  const auto flush = [&] {
    unrolled<kColumns>([&](int j) {
      if (target != Targets::kNone && has_column(j)) {
        combine_atomically(Combine{}, table + uint64_t{target} * width + j * lanes, totals[j]);
      }
      totals[j] = 0;
    });
  };
#pragma unroll 1
  for (uint32_t done = 0; done < length; done += kInFlight) {
    uint32_t targets[kInFlight], slices[kInFlight];
    unrolled<kInFlight>([&](int i) {
      const uint32_t at = min(done + i, length - 1);
      slices[i] = __ldg(order + at), targets[i] = __ldg(ids + at);
    });
    Word words[kInFlight][kColumns];
    with_element<Word>(p.type.bytes, [&]<class Element>(Element) {
      unrolled<kInFlight>([&](int i) {
        const Element* x =
            reinterpret_cast<const Element*>(p.updates.data) + first_update + uint64_t{slices[i]} * width;
        unrolled<kColumns>([&](int j) { words[i][j] = has_column(j) ? __ldg(x + j * lanes) : 0; });
      });
    });
    codec.specialised([&](auto own) {
      unrolled<kInFlight>(
          [&](int i) { unrolled<kColumns>([&](int j) { words[i][j] = own.encode(words[i][j]); }); });
    });
    unrolled<kInFlight>([&](int i) {
      const uint32_t next = done + i < length ? p.targets.resolve(targets[i]) : Targets::kNone;
      if (next != target) flush(), target = next;
      unrolled<kColumns>([&](int j) { totals[j] = Combine{}(totals[j], words[i][j]); });
    });
  }
  flush();
}

}  // namespace

void combine_slices(const ScatterReduce& p, void* table, Workspace scratch, Stream stream) {
  const int64_t rows = entries_of(p.targets.map, p.batch), count = p.targets.count;
  const SortedUpdates sorted(scratch, rows * count);
  run(Sort{rows, count, 1, KeyType{sizeof(int32_t), true, 0}, false, p.targets.ids, sorted.ids, sorted.order,
           scratch, /*has_few_digits=*/true},
      stream);

  const int64_t lanes = ceil_div(p.width, kColumns);
  const int64_t wanted_threads = multiprocessors() * kBlocksPerProcessor * kThreads;
  const int64_t length = round_up(ceil_div(p.batch * count * lanes, wanted_threads), kMinChunk);
  const Chunks chunks{Divisor<uint64_t>(lanes), Divisor<uint64_t>(ceil_div(count, length)), length};
  with_reduction(p.reduction, p.type.bytes, [&]<class Word, class Combine>(Word, Combine) {
    launch(combine_runs<Word, Combine>,
           {ceil_div(p.batch * chunks.count.value() * lanes, kThreads), kThreads}, stream, p, chunks, sorted,
           p.codec<Word>(), static_cast<Word*>(table));
  });
}

}  // namespace gatherops::scattering
