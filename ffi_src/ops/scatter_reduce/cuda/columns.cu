// Scatters single elements, or narrow slices a column at a time, in one pass over the ids and updates.
// Atomics on the same word of global memory wait for each other, so equal ids are combined twice before they
// get there. First a warp combines the runs among its neighbouring updates. Then the block combines those
// totals in bins in shared memory, which it adds to the table at the end.
//
// If a column of the table fits shared memory, each of its words has a bin. Otherwise the bins are a cache:
// the words that occur repeatedly in a block's first tile get one each, by a hash, and the others go straight
// to the table.
//
// Floats are added as floats only within a warp, whose updates follow from their positions alone. After that
// they are integers (limbs.h), so the order of the atomics changes no bit.
#include <cuda_fp16.h>

#include "base/cuda/map_entry.cuh"
#include "base/paths.h"
#include "ops/scatter_reduce/cuda/kernels.cuh"

namespace gatherops::scattering {
namespace {

using namespace reduce;

constexpr int kMaxThreads = 1024, kUsualThreads = 256, kThreadBytes = 64;
constexpr int kHashBits = 12, kHashes = 1 << kHashBits, kCachedBins = kHashes / 2;

// What is combined. A Value is what a warp holds of an update, and `split` makes it a word of the table.
template <class WordT, class CombineT>
struct WordTerms {
  using Value = WordT;
  using Bits = WordT;
  using Word = WordT;
  using Combine = CombineT;

  struct Term {
    uint32_t limb;
    Word word;
  };

  ReductionCodec<Word> codec;

  GATHEROPS_HD uint32_t limbs() const { return 1; }
  __device__ Term split(Value value) const { return {0, value}; }

  // Calls `f` with the function that turns an element's bits into a Value.
  template <class F>
  __device__ __forceinline__ void with_reader(F f) const {
    codec.specialised([&](auto own) { f([&](Bits bits) { return own.encode(bits); }); });
  }
};

struct FloatTerms {
  using Value = float;
  using Bits = uint32_t;
  using Word = uint64_t;
  using Combine = WordSum;

  Limbs accumulator;
  FloatType type;

  GATHEROPS_HD uint32_t limbs() const { return accumulator.count(); }
  __device__ Limbs::Term split(float value) const { return accumulator.split(value); }

  template <class F>
  __device__ __forceinline__ void with_reader(F f) const {
    if (type == FloatType::kF16) return f([](Bits bits) { return __half2float(__ushort_as_half(bits)); });
    f([shift = type == FloatType::kBF16 ? 16 : 0](Bits bits) { return __uint_as_float(bits << shift); });
  }
};

// A word of a column of the table is named by its key: limb * limit + target.
struct Plan {
  Divisor<uint32_t> width, parts;  // a block takes one part of one column of one entry
  Divisor<uint32_t> limit;
  uint32_t part_length, bins;
  bool is_cached;
};

// It lies in shared memory before the bins.
struct alignas(kVectorBytes) Cache {
  uint32_t last_seen[kHashes];   // the key that had each hash last
  uint32_t owners[kCachedBins];  // at first the lowest keys, which are the most frequent in a vocabulary

  // Neighbouring keys get neighbouring bins, so that they reach the table in coalesced atomics.
  __device__ static uint32_t hash(uint32_t key) {
    return (key + ((key >> kHashBits) * 0x9e3779b1u >> (32 - kHashBits))) % kHashes;
  }

  __device__ static uint32_t bin(uint32_t key) { return hash(key) % kCachedBins; }

  __device__ void notice(uint32_t key) {
    if (atomicExch(last_seen + hash(key), key) == key) atomicExch(owners + bin(key), key);
  }

  // Deals a warp's quads out again, so that neighbouring lanes hold neighbouring places, and ids that lie
  // close together share their atomics' requests. It uses `last_seen`, so it must follow every `notice`.
  template <class T>
  __device__ void interleave(T (&quad)[kQuad]) {
    static_assert(kUsualThreads * sizeof(Quad<T>) <= sizeof last_seen);
    T* own = reinterpret_cast<T*>(last_seen + threadIdx.x / kWarp * (kHashes / (kUsualThreads / kWarp)));
    unrolled<kQuad>([&](int i) { own[lane_index() * kQuad + i] = quad[i]; });
    __syncwarp();
    unrolled<kQuad>([&](int i) { quad[i] = own[i * kWarp + lane_index()]; });
    __syncwarp();
  }
};

// Shared memory has no native 64-bit addition, so the halves of such a bin lie apart and pass on a carry.
template <class Word, class Combine>
class Bins {
 public:
  __device__ Bins(uint32_t* memory, uint32_t count) : memory_(memory), count_(count) {}

  __device__ void include(uint32_t bin, Word word) const {
    if constexpr (kHasHalves) {
      const uint32_t before = atomicAdd(memory_ + bin, uint32_t(word));
      atomicAdd(memory_ + count_ + bin, uint32_t((word + before) >> 32));
    } else {
      combine_atomically(Combine{}, reinterpret_cast<Word*>(memory_) + bin, word);
    }
  }

  __device__ Word operator[](uint32_t bin) const {
    if constexpr (kHasHalves) return Word{memory_[count_ + bin]} << 32 | memory_[bin];
    return reinterpret_cast<const Word*>(memory_)[bin];
  }

 private:
  static constexpr bool kHasHalves = sizeof(Word) == 8 && std::is_same_v<Combine, WordSum>;

  uint32_t* memory_;
  uint32_t count_;
};

// Moves the total of each run of equal targets to its last place, and leaves zeros in the others. The lanes
// join the ends of their quads only if that spares at least half of them, and the result says whether they
// did.
template <class Value, class Combine>
__device__ __forceinline__ bool combine_runs(const uint32_t (&targets)[kQuad], Value (&values)[kQuad],
                                             Combine combine) {
  unrolled<kQuad - 1>([&](int i) {
    if (targets[i] != targets[i + 1]) return;
    values[i + 1] = combine(values[i], values[i + 1]);
    values[i] = 0;
  });
  const uint32_t lane = lane_index(), last = targets[kQuad - 1];
  const uint32_t starts = __ballot_sync(kAllLanes, __shfl_up_sync(kAllLanes, last, 1) != last) | 1;
  if (__popc(starts) > kWarp / 2) return false;
  const int reach = __clz(starts << (kWarp - 1 - lane));
  Value total = values[kQuad - 1];
#pragma unroll
  for (int distance = 1; distance < kWarp; distance *= 2) {
    const Value below = __shfl_up_sync(kAllLanes, total, distance);
    if (distance <= reach) total = combine(below, total);
  }
  values[kQuad - 1] = (starts >> 1 | 1u << (kWarp - 1)) >> lane & 1 ? total : 0;
  return true;
}

template <class Terms, bool kCounts>
__global__ void __launch_bounds__(kMaxThreads)
    combine_in_bins(const __grid_constant__ ScatterReduce p, const __grid_constant__ Plan plan,
                    const __grid_constant__ Terms terms, typename Terms::Word* table) {
  using Word = typename Terms::Word;
  using Value = typename Terms::Value;
  constexpr int kQuads = kThreadBytes / kQuad / sizeof(Value);
  using Places = QuadPlaces<kQuads>;
  extern __shared__ __align__(kVectorBytes) uint32_t shared[];
  const typename Terms::Combine combine;
  Cache& cache = *reinterpret_cast<Cache*>(shared);
  const uint32_t cache_words = plan.is_cached ? sizeof(Cache) / 4 : 0;
  const Bins<Word, typename Terms::Combine> bins(shared + cache_words, plan.bins);
  for (uint32_t i = kQuad * threadIdx.x; i < cache_words + plan.bins * sizeof(Word) / 4;
       i += kQuad * blockDim.x) {
    const uint32_t start = i < cache_words ? Targets::kNone : 0, bin = i - kHashes;
    *reinterpret_cast<Vector*>(shared + i) = plan.is_cached && bin < kCachedBins
                                                 ? Vector{bin, bin + 1, bin + 2, bin + 3}
                                                 : Vector{start, start, start, start};
  }
  __syncthreads();

  const uint32_t block = plan.width.quotient(blockIdx.x), column = plan.width.remainder(blockIdx.x);
  const int64_t entry = plan.parts.quotient(block), count = p.targets.count;
  const uint32_t limit = p.targets.limit, width = p.width, tile = blockDim.x * kQuads * kQuad;
  const int32_t* ids = p.targets.ids + map_entry(p.targets.map, entry) * count;
  const int64_t first_update = kCounts ? 0 : map_entry(p.updates.map, entry) * count * width + column;
  Word* own_table = table + entry * limit * width + column;
  uint64_t used_limbs = 0;
  const auto add_to_table = [&](uint32_t limb, uint32_t key, Word word) {
    used_limbs |= uint64_t{1} << limb;
    combine_atomically(combine, own_table + (limb * (p.batch - 1) * limit + key) * width, word);
  };

  const int64_t begin = int64_t{plan.parts.remainder(block)} * plan.part_length;
  const int64_t end = min(begin + plan.part_length, count);
#pragma unroll 1
  for (int64_t first = begin; first < end; first += tile) {
    const Places places{0, int(min(end - first, int64_t{tile}))};
    uint32_t targets[kQuads][kQuad];
    Value values[kQuads][kQuad];
    places.load(ids + first, targets);
    if constexpr (kCounts) {
      Places::each([&](int q, int i) { values[q][i] = 1; });
    } else {
      typename Terms::Bits bits[kQuads][kQuad];
      with_element<typename Terms::Bits>(p.type.bytes, [&]<class Element>(Element) {
        const Element* x = reinterpret_cast<const Element*>(p.updates.data) + first_update + first * width;
        if (width == 1) return places.load(x, bits);
        Places::each(
            [&](int q, int i) { bits[q][i] = places.has(q, i) ? x[uint64_t{width} * Places::of(q, i)] : 0; });
      });
      terms.with_reader(
          [&](auto read) { Places::each([&](int q, int i) { values[q][i] = read(bits[q][i]); }); });
    }
    Places::each([&](int q, int i) {
      targets[q][i] = p.targets.resolve(targets[q][i]);
      if (targets[q][i] == Targets::kNone || Places::of(q, i) >= places.end) values[q][i] = 0;
    });
    bool has_runs = false;
    unrolled<kQuads>([&](int q) { has_runs |= combine_runs(targets[q], values[q], combine); });

    const auto for_each_term = [&](auto f) {
      Places::each([&](int q, int i) {
        if (values[q][i] == 0) return;
        const auto [limb, word] = terms.split(values[q][i]);
        f(limb, limb * limit + targets[q][i], word);
      });
    };
    if (!plan.is_cached) {
      for_each_term([&](uint32_t, uint32_t key, Word word) { bins.include(key, word); });
      continue;
    }
    if (first == begin) {
      for_each_term([&](uint32_t, uint32_t key, Word) { cache.notice(key); });
      __syncthreads();
    }
    if (!has_runs)
      unrolled<kQuads>([&](int q) { cache.interleave(targets[q]), cache.interleave(values[q]); });
    for_each_term([&](uint32_t limb, uint32_t key, Word word) {
      const uint32_t bin = cache.bin(key);
      cache.owners[bin] == key ? bins.include(bin, word) : add_to_table(limb, key, word);
    });
  }
  __syncthreads();

  for (uint32_t bin = threadIdx.x; bin < plan.bins; bin += blockDim.x) {
    if (bins[bin] == 0) continue;
    const uint32_t key = plan.is_cached ? cache.owners[bin] : bin;
    add_to_table(terms.limbs() > 1 ? plan.limit.quotient(key) : 0, key, bins[bin]);
  }
  if constexpr (std::is_same_v<Terms, FloatTerms>) {
    auto* known = reinterpret_cast<AtomicWord<Word>*>(table + terms.limbs() * p.batch * limit * width);
    used_limbs = warp_or(used_limbs);
    if (lane_index() == 0 && (used_limbs & ~__ldcg(known))) atomicOr(known, used_limbs);
  }
}

template <bool kCounts = false, class Terms>
void combine_terms(const ScatterReduce& p, Terms terms, void* table, Stream stream) {
  using Word = typename Terms::Word;
  const auto kernel = combine_in_bins<Terms, kCounts>;
  const int64_t keys = int64_t{terms.limbs()} * p.targets.limit, columns = p.batch * p.width;
  if (keys > INT32_MAX) throw std::invalid_argument("a sum of floats has too many targets");
  const int64_t items = kThreadBytes / sizeof(typename Terms::Value), count = p.targets.count;
  const int64_t all_threads = round_up(ceil_div(count, items), kWarp);
  const int64_t share = std::min(count, ceil_div(columns * count, multiprocessors()));  // of a multiprocessor
  const int64_t room = shared_room(kernel) / sizeof(Word) - kQuad;

  Plan plan{.width = Divisor<uint32_t>(p.width), .limit = Divisor<uint32_t>(p.targets.limit)};
  int64_t threads = std::min<int64_t>(all_threads, kUsualThreads), blocks = multiprocessors();
  const bool are_few = columns <= blocks || keys <= std::max<int64_t>(kFewBins, kBinsPerUpdate * share);
  if (take_path("scatter_reduce.own_bins", are_few && keys <= room)) {
    // Each block adds all its bins to the table, so there is only one for each multiprocessor.
    plan.bins = keys;
  } else {
    note_path("scatter_reduce.cached_bins");
    plan.bins = kCachedBins, plan.is_cached = true;
    blocks *= kCachingBlocks;
  }
  const int64_t length = ceil_div(count, std::max<int64_t>(blocks / columns, 1));
  plan.part_length = round_up(std::max(length, threads * items), kWarp * items);
  if (!plan.is_cached) threads = clamp(round_up(std::max(share, keys) / items, kWarp), threads, kMaxThreads);
  const int64_t parts = ceil_div(count, plan.part_length);
  const int64_t shared_bytes = plan.is_cached * sizeof(Cache) + round_up(plan.bins, kQuad) * sizeof(Word);
  plan.parts = Divisor<uint32_t>(parts);
  launch(kernel, {columns * parts, int(threads), shared_bytes}, stream, p, plan, terms,
         static_cast<Word*>(table));
}

}  // namespace

void combine_columns(const ScatterReduce& p, void* table, Stream stream) {
  if (!p.updates.data) return combine_terms<true>(p, WordTerms<uint32_t, WordSum>{}, table, stream);
  if (p.adds_floats())
    return combine_terms(p, FloatTerms{Limbs(p.targets.count), p.float_type()}, table, stream);
  with_reduction(p.reduction, p.type.bytes, [&]<class Word, class Combine>(Word, Combine) {
    combine_terms(p, WordTerms<Word, Combine>{p.codec<Word>()}, table, stream);
  });
}

}  // namespace gatherops::scattering
