// Clears the table, has the updates combined in it, and turns its words into the result's elements.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/paths.h"
#include "ops/scatter_reduce/cuda/kernels.cuh"

namespace gatherops {
namespace scattering {
namespace {

constexpr int kThreads = 256, kQuads = 2, kTile = kThreads * kQuads * reduce::kQuad;

template <class Word>
__global__ void __launch_bounds__(kThreads)
    decode_words(const Word* table, int64_t results, ReductionCodec<Word> codec, int bytes, std::byte* out) {
  const int64_t first = int64_t{blockIdx.x} * kTile;
  const reduce::QuadPlaces<kQuads> places{0, int(clamp(results - first, 0, kTile))};
  Word words[kQuads][reduce::kQuad];
  places.load(table + first, words);
  places.each([&](int q, int i) { words[q][i] = codec.decode(words[q][i]); });
  reduce::with_element<Word>(
      bytes, [&]<class Element>(Element) { places.store(reinterpret_cast<Element*>(out) + first, words); });
}

__global__ void __launch_bounds__(kThreads)
    round_limbs(const uint64_t* table, int64_t results, Limbs limbs, FloatType type, std::byte* out) {
  const int64_t i = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (i >= results) return;
  const float sum = limbs.value(table + i, results, table[limbs.count() * results]);
  if (type == FloatType::kF32) reinterpret_cast<float*>(out)[i] = sum;
  if (type == FloatType::kF16) reinterpret_cast<__half*>(out)[i] = sum;
  if (type == FloatType::kBF16) reinterpret_cast<__nv_bfloat16*>(out)[i] = sum;
}

}  // namespace
}  // namespace scattering

void run(const ScatterReduce& p, Stream stream) {
  using namespace scattering;
  const int64_t results = p.batch * p.targets.limit * p.width;
  const int64_t own_bytes = own_table_bytes(p.targets.count, results, p.type.bytes, p.adds_floats());
  Workspace scratch = p.scratch;
  std::byte* table = own_bytes ? scratch.take<std::byte>(own_bytes) : p.out;
  check(cudaMemsetAsync(table, 0, own_bytes ? own_bytes : results * p.type.bytes, stream));

  if (take_path("scatter_reduce.slices", sorts_ids(p.width, p.adds_floats()))) {
    combine_slices(p, table, scratch, stream);
  } else {
    combine_columns(p, table, stream);
  }

  if (p.adds_floats()) {
    launch(round_limbs, {ceil_div(results, kThreads), kThreads}, stream, reinterpret_cast<uint64_t*>(table),
           results, Limbs(p.targets.count), p.float_type(), p.out);
  } else if (p.reduction != Reduction::kSum || own_bytes) {
    with_wide_word(word_bytes(p.type.bytes), [&]<class Word>(Word) {
      launch(decode_words<Word>, {ceil_div(results, kTile), kThreads}, stream, reinterpret_cast<Word*>(table),
             results, p.codec<Word>(), p.type.bytes, p.out);
    });
  }
}

}  // namespace gatherops
