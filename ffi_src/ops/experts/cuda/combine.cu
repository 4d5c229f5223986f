// combine as a gather: a team loads each of a token's rows, and adds them in registers. Every
// row with a visit is read once and every token written once.
#include <cfloat>

#include "engines/sum/cuda/sums.cuh"
#include "ops/experts/cuda/teams.cuh"

namespace gatherops {
namespace {

using namespace experts;

// sum + weight * value as the CPU computes it: with two roundings, and with subnormals flushed to zero.
__device__ float add_product(float sum, float weight, float value) {
  asm("{ .reg .f32 product; mul.rn.ftz.f32 product, %1, %2; add.rn.ftz.f32 %0, %0, product; }"
      : "+f"(sum)
      : "f"(weight), "f"(value));
  return sum;
}

__device__ double add_product(double sum, double weight, double value) {
  const auto flushed = [](double x) { return fabs(x) < DBL_MIN ? 0 : x; };
  return flushed(__dadd_rn(sum, flushed(__dmul_rn(flushed(weight), flushed(value)))));
}

// The rows of kVisits visits are under way at a time. They are loaded before their links are known.
template <class Float, class Share, int kVisits>
__global__ void __launch_bounds__(kThreads)
    combine_tokens(const __grid_constant__ Teams teams, const __grid_constant__ ExpertMove p) {
  using Held = typename Share::Held;
  using Sum = sum::Accumulator<Float>;
  constexpr int kColumns = Held::template kColumns<Float>;
  const Member own = this_member(teams, p);
  if (!own.exists) return;
  const Share share(teams, own.lane);
  const Sum* all_weights = reinterpret_cast<const Sum*>(own.in.weights);
  const uint32_t begin = own.team * teams.k.value(), end = begin + teams.k.value();

  Sum sums[kColumns] = {};
#pragma unroll 1
  for (uint32_t first = begin; first < end; first += kVisits) {
    uint32_t slots[kVisits], named[kVisits];
    Sum weights[kVisits];
    Held rows[kVisits];
#pragma unroll
    for (int j = 0; j < kVisits; ++j) {
      slots[j] = first + j < end ? own.links.slots[first + j] : Links::kNone;
      weights[j] = all_weights && first + j < end ? all_weights[first + j] : 1;
    }
#pragma unroll
    for (int j = 0; j < kVisits; ++j) {
      rows[j] = share.load(own.in.rows, slots[j], slots[j] < own.links.rows);
      named[j] = own.links.visit_of(slots[j]);
    }
#pragma unroll
    for (int j = 0; j < kVisits; ++j) {
      if (named[j] != first + j) continue;
#pragma unroll
      for (int c = 0; c < kColumns; ++c)
        sums[c] = add_product(sums[c], weights[j], Sum(rows[j].template get<Float>(c)));
    }
  }
  share.store(own.out.tokens, own.team, Held::template of<Float>([&](int c) { return sums[c] + Sum{}; }));
}

template <class Float, class Share, int kVisits>
void combine(const Combine& p, Stream stream) {
  const Teams teams(p, p.tokens, Share::lanes(p.slice_bytes), sizeof(typename Share::Word));
  launch(combine_tokens<Float, Share, kVisits>, teams.grid(p.batch), stream, teams, p);
}

}  // namespace

void run(const Combine& p, Stream stream) {
  const bool vectors = take_path("combine.vectors", widest_word(p) == kVectorBytes);
  if (!vectors) note_path("combine.elements");
  sum::with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    if (vectors) return combine<Float, Share<Vector, 2>, 2>(p, stream);
    combine<Float, Share<WordOf<sizeof(Float)>, kVectorBytes / sizeof(Float)>, 4>(p, stream);
  });
}

}  // namespace gatherops
