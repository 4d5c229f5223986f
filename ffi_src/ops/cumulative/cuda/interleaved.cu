// Scans rows whose elements lie `inner` apart. A thread walks along one row, and its neighbours take the
// neighbouring rows. If the rows are too few to fill the GPU, they are cut into chunks: one pass totals the
// chunks, the totals are scanned in the same way, and a second pass starts each chunk from them.
#include "base/divisor.h"
#include "base/paths.h"
#include "engines/reduce/cuda/elements.cuh"
#include "ops/cumulative/cuda/kernels.h"

namespace gatherops::cumulative {
namespace {

using namespace reduce;

constexpr int kThreads = 128;

template <class Word>
struct Chunks {
  Divisor<uint64_t> inner, count;
  int64_t length;
  Word* totals;  // [outer, count, inner], in the order of the scan; null if a row is one chunk
};

// Writes the chunks' totals if p.out is null, and otherwise starts from the scanned totals.
template <class Word, class Combine, int kBytesInFlight>
__global__ void __launch_bounds__(kThreads)
    walk_chunks(const __grid_constant__ Cumulative p, const __grid_constant__ Chunks<Word> chunks,
                const __grid_constant__ ReductionCodec<Word> codec) {
  constexpr int kInFlight = kBytesInFlight / sizeof(Word);
  const int64_t thread = int64_t{blockIdx.x} * kThreads + threadIdx.x, slice = chunks.inner.quotient(thread);
  const int64_t entry = chunks.count.quotient(slice), begin = chunks.count.remainder(slice) * chunks.length;
  if (entry >= p.outer) return;
  const int64_t step = p.reverse ? -p.inner : p.inner;
  int64_t at =
      (entry * p.n + (p.reverse ? p.n - 1 - begin : begin)) * p.inner + chunks.inner.remainder(thread);
  Word total = p.out && begin > 0 ? chunks.totals[thread - p.inner] : 0;
#pragma unroll 1
  for (int64_t left = min(chunks.length, p.n - begin); left > 0; left -= kInFlight, at += kInFlight * step) {
    const int count = min(left, int64_t{kInFlight});
    Word words[kInFlight];
    with_element<Word>(p.type.bytes, [&]<class Element>(Element) {
      const Element* x = reinterpret_cast<const Element*>(p.x) + at;
      unrolled<kInFlight>([&](int i) { words[i] = i < count ? *x : 0, x += step; });
    });
    codec.specialised([&](auto own) {
      unrolled<kInFlight>([&](int i) {
        if (i < count) total = Combine{}(total, own.encode(words[i]));
        words[i] = own.decode(total);
      });
    });
    if (!p.out) continue;
    with_element<Word>(p.out_bytes, [&]<class Element>(Element) {
      Element* out = reinterpret_cast<Element*>(p.out) + at;
      unrolled<kInFlight>([&](int i) {
        if (i < count) *out = words[i];
        out += step;
      });
    });
  }
  if (!p.out) chunks.totals[thread] = total;
}

template <class Word, class Combine>
void scan(const Cumulative& p, ReductionCodec<Word> codec, Stream stream) {
  const int64_t rows = p.outer * p.inner;
  Chunks<Word> chunks{.inner = Divisor<uint64_t>(p.inner), .length = p.n};
  const auto walk = [&](const Cumulative& problem) {
    const int64_t threads = rows * chunks.count.value();
    launch(threads >= kManyThreads * multiprocessors() ? walk_chunks<Word, Combine, kFewBytes>
                                                       : walk_chunks<Word, Combine, kManyBytes>,
           {ceil_div(threads, kThreads), kThreads}, stream, problem, chunks, codec);
  };
  if (take_path("cumulative.chunks", p.n > kMaxWholeRow && rows < kEnoughRows * multiprocessors())) {
    chunks.length = round_up(ceil_div(p.n * rows, kWantedChunks * multiprocessors()), kMinChunk);
    const int64_t count = ceil_div(p.n, chunks.length);
    Workspace scratch = p.scratch;
    chunks.count = Divisor<uint64_t>(count);
    chunks.totals = scratch.take<Word>(rows * count);
    Cumulative totalling = p;
    totalling.out = nullptr;
    walk(totalling);
    std::byte* totals = reinterpret_cast<std::byte*>(chunks.totals);
    const KeyType words{sizeof(Word), false, 0};
    scan<Word, Combine>(
        {p.outer, count, p.inner, p.reduction, false, words, words.bytes, totals, totals, scratch}, {},
        stream);
  }
  walk(p);
}

}  // namespace

void scan_interleaved(const Cumulative& p, Stream stream) {
  with_reduction(p.reduction, p.out_bytes, [&]<class Word, class Combine>(Word, Combine) {
    scan<Word, Combine>(p, ReductionCodec<Word>(p.reduction, p.type), stream);
  });
}

}  // namespace gatherops::cumulative

namespace gatherops {

void run(const Cumulative& p, Stream stream) {
  p.inner == 1 ? cumulative::scan_contiguous(p, stream) : cumulative::scan_interleaved(p, stream);
}

}  // namespace gatherops
