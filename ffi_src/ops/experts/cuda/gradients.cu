// Both gradients of combine in one pass. A team takes a visit and walks along its token's cotangent, which it
// scales into the visit's row of y's gradient and multiplies with the same row of y. So y is read once and
// its gradient written once. A token's visits run side by side, and share its cotangent through the caches.
//
// Team i also clears row i if that is empty. A dot product is summed in an order that depends on the width
// and the type alone.
#include "engines/sum/cuda/sums.cuh"
#include "ops/experts/cuda/teams.cuh"

namespace gatherops {
namespace {

using namespace experts;

// Returns a team's sum in its first lane. `lanes` is a power of two. The whole block calls it.
template <class Sum>
__device__ Sum sum_over_team(Sum value, int lanes) {
  __shared__ Sum of_warps[kThreads / kWarp];
#pragma unroll 1
  for (int distance = 1; distance < min(lanes, kWarp); distance *= 2)
    value += __shfl_xor_sync(kAllLanes, value, distance);
  if (lanes <= kWarp) return value;
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = value;
  __syncthreads();
  if (threadIdx.x & (lanes - 1)) return value;
#pragma unroll 1
  for (int warp = 1; warp < lanes / kWarp; ++warp) value += of_warps[threadIdx.x / kWarp + warp];
  return value;
}

// A share's words are `adjacent`, or lie a team apart.
template <class Float, class Share>
__global__ void __launch_bounds__(kThreads)
    differentiate_visits(const __grid_constant__ Teams teams, bool adjacent,
                         const __grid_constant__ ExpertMove p) {
  using Held = typename Share::Held;
  constexpr int kItems = sizeof(Held) / sizeof(typename Share::Word);
  using Sum = sum::Accumulator<Float>;
  const Member own = this_member(teams, p);
  const auto& [links, in, out] = static_cast<const ExpertEntry&>(own);
  const uint32_t visit = own.exists ? own.team : Links::kPastAll, token = teams.k.quotient(own.team);
  const uint32_t row = links.row_of(visit);
  const bool is_visit = visit < links.num_visits, clears = out.rows && links.is_empty(visit);
  const Sum weight = in.weights && is_visit ? reinterpret_cast<const Sum*>(in.weights)[visit] : 0;
  const int lanes = teams.lanes.value(), span = lanes * kItems;
  const auto share_at = [&](int64_t begin) {
    return Share(begin + int(own.lane) * (adjacent ? kItems : 1), adjacent ? 1 : lanes, teams.words);
  };
  const auto at = [](const Held& held, int column) { return Sum(held.template get<Float>(column)); };

  Sum dot = 0;
#pragma unroll 1
  for (int64_t begin = 0; row != Links::kNone && begin < teams.words; begin += span) {
    const Share share = share_at(begin);
    const Held y = share.load(in.rows, row, in.rows), cotangent = share.load(in.tokens, token, true);
    if (out.rows)
      share.store(out.rows, row, Held::template of<Float>([&](int c) { return weight * at(cotangent, c); }));
#pragma unroll
    for (int c = 0; c < Held::template kColumns<Float>; ++c) dot = fma(at(cotangent, c), at(y, c), dot);
  }
#pragma unroll 1
  for (int64_t begin = 0; clears && begin < teams.words; begin += span)
    share_at(begin).store(out.rows, visit, {});
  if (!in.rows) return;
  dot = sum_over_team(dot + Sum{}, lanes);
  if (is_visit && own.lane == 0) reinterpret_cast<Sum*>(out.weights)[visit] = dot;
}

// Where the width allows vectors, a lane has adjacent columns even if the addresses allow none. So the sums
// don't depend on where the buffers lie.
template <class Float, class Share>
void differentiate(const CombineGradients& p, Stream stream) {
  constexpr int kWordBytes = sizeof(typename Share::Word);
  // A lane walks along up to 16 vectors, but a narrow slice gets enough lanes to fill a cache line.
  constexpr int kLaneVectors = 16, kLineLanes = 8;
  const int64_t vectors = ceil_div(p.slice_bytes, kVectorBytes);
  const int64_t wanted =
      std::max(ceil_div(vectors, kLaneVectors), std::min<int64_t>(ceil_div(vectors, 2), kLineLanes));
  const int64_t lanes = std::min<int64_t>(std::bit_ceil<uint64_t>(wanted), kThreads);
  const Teams teams(p, std::max(p.tokens * p.k, p.out.rows ? p.rows : 0), lanes, kWordBytes);
  launch(differentiate_visits<Float, Share>, teams.grid(p.batch), stream, teams,
         kWordBytes < kVectorBytes && p.slice_bytes % kVectorBytes == 0, p);
}

}  // namespace

void run(const CombineGradients& p, Stream stream) {
  const bool vectors = take_path("combine.gradients.vectors", widest_word(p) == kVectorBytes);
  if (!vectors) note_path("combine.gradients.elements");
  sum::with_float(p.type, [&]<class Float>(std::type_identity<Float>) {
    if (vectors) return differentiate<Float, Share<Vector, 4>>(p, stream);
    differentiate<Float, Share<WordOf<sizeof(Float)>, kVectorBytes / sizeof(Float)>>(p, stream);
  });
}

}  // namespace gatherops
