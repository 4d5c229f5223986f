// The softmax gradient: one elementwise pass, which reads each logit once and writes its gradient in the same
// type. A warp writes a tile, and then again those of up to 32 picks that lie in it. More picks are left to
// a second kernel.
#include "base/paths.h"
#include "engines/logits/cuda/softmax.cuh"
#include "ops/score/cuda/short_rows.h"
#include "ops/score/plan.h"

namespace gatherops {
namespace {

constexpr int kVectors = 4;  // of each lane

template <FloatType kType>
constexpr int kTile = kVectors * kWarp * LogitVector<kType>::kSize;

// The word of a vector that holds these floats, of which float32 takes only the first.
template <FloatType kType>
__device__ uint32_t narrow(float low, float high = 0) {
  const auto word = [](auto pair) { return reinterpret_cast<const uint32_t&>(pair); };
  if (kType == FloatType::kF16) return word(__floats2half2_rn(low, high));
  if (kType == FloatType::kBF16) return word(__floats2bfloat162_rn(low, high));
  return __float_as_uint(low);
}

template <FloatType kType>
struct GradientRow {
  using Vector = LogitVector<kType>;

  LogitRow<kType> logits;
  LogitBits<kType>* out;
  SoftmaxGradient::Formula formula;

  __device__ GradientRow(const SoftmaxGradient& p, int64_t row)
      : logits(p.logits, row), out(static_cast<LogitBits<kType>*>(p.gradient) + row * p.logits.n) {}

  // `first` is a position at which the gradient is aligned, perhaps outside the row.
  __device__ void write_vector(uint32_t first, const Vector& x) const {
    Vector result;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      result.words[i] = narrow<kType>(formula(x[i * x.kPerWord]), formula(x[(i + 1) * x.kPerWord - 1]));
    }
    result.store(out, logits.n, first);
  }

  __device__ void write_pick(uint32_t position, float addend) const {
    if (position < logits.n) out[position] = narrow<kType>(formula(logits[position], addend));
  }
};

// A row's operands, each loaded by one lane. Loaded in turn, each would wait for the one before.
class WarpOperands {
 public:
  __device__ WarpOperands(const SoftmaxGradient& p, int64_t row) {
    const unsigned lane = lane_index();
    const PerRow<float>* operand = lane == 0   ? &p.temperature
                                   : lane == 1 ? &p.max
                                   : lane == 2 ? &p.constant
                                   : lane == 3 ? &p.slope
                                               : &p.scale;
    own_ = operand->data ? load_option(*operand, row) : 1;
  }

  __device__ SoftmaxGradient::Formula formula() const {
    return {{Temperature(of(0)), of(1)}, of(2), of(3), of(4)};
  }

 private:
  __device__ float of(int lane) const { return __shfl_sync(kAllLanes, own_, lane); }

  float own_;
};

template <FloatType kType>
__global__ void __launch_bounds__(kSoftmaxThreads)
    write_tiles(const __grid_constant__ SoftmaxGradient p, Divisor<uint64_t> tiles, uint32_t picks) {
  constexpr int kSize = LogitVector<kType>::kSize, kStride = kWarp * kSize;
  const int64_t tile = warp_in_grid<kSoftmaxThreads>(), row_index = tiles.quotient(tile);
  if (row_index >= p.rows) return;
  const unsigned lane = threadIdx.x % kWarp;
  // Tiles begin where the gradient is aligned.
  const uint32_t skew =
      (reinterpret_cast<uintptr_t>(p.gradient) / sizeof(LogitBits<kType>) + row_index * p.logits.n) % kSize;
  const uint32_t start = (tile - row_index * tiles.value()) * kTile<kType>,
                 first = start - skew + lane * kSize;
  GradientRow<kType> row(p, row_index);
  const WarpOperands operands(p, row_index);
  LogitVector<kType> vectors[kVectors];
  load_in_warp(row.logits, start - skew, vectors);
  const uint32_t pick = lane < picks ? p.pick(row_index, lane) : p.logits.n;
  row.formula = operands.formula();
#pragma unroll
  for (int i = 0; i < kVectors; ++i) {
    if (start + i * kStride < row.logits.n + skew) row.write_vector(first + i * kStride, vectors[i]);
  }
  __syncwarp();
  if (lane < picks && pick + skew - start < kTile<kType>) row.write_pick(pick, p.addend(row_index, lane));
}

template <FloatType kType>
__global__ void __launch_bounds__(kSoftmaxThreads)
    write_picks(const __grid_constant__ SoftmaxGradient p, Divisor<uint64_t> k) {
  const int64_t index = int64_t{blockIdx.x} * kSoftmaxThreads + threadIdx.x, row = k.quotient(index),
                i = index - row * p.k;
  if (row >= p.rows) return;
  GradientRow<kType> own(p, row);
  own.formula = p.formula([&](const PerRow<float>& operand) { return load_option(operand, row); });
  own.write_pick(p.pick(row, i), p.addend(row, i));
}

}  // namespace

void run(const SoftmaxGradient& p, Stream stream) {
  if (take_path("softmax_gradient.short_rows", scoring::suits_team_gradient(p.logits.n, p.k)))
    return scoring::run_short_rows(p, stream);
  with_logit_type(p.logits.type, [&]<FloatType kType>(FloatTypeConstant<kType>) {
    const bool is_aligned =
        (reinterpret_cast<uintptr_t>(p.gradient) | p.logits.n * bytes_of(kType)) % 16 == 0;
    const int64_t tiles =
        ceil_div(p.logits.n + (is_aligned ? 0 : LogitVector<kType>::kSize - 1), kTile<kType>);
    const bool has_few_picks = take_path("softmax_gradient.few_picks", p.k <= kWarp);
    launch(write_tiles<kType>, grid_of_warps(p.rows * tiles), stream, p, Divisor<uint64_t>(tiles),
           uint32_t(has_few_picks ? p.k : 0));
    if (has_few_picks) return;
    note_path("softmax_gradient.many_picks");
    launch(write_picks<kType>, grid_of_warps(ceil_div(p.rows * p.k, kWarp)), stream, p,
           Divisor<uint64_t>(p.k));
  });
}

}  // namespace gatherops
