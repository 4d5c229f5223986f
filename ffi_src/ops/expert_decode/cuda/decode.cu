// With so few tokens, a layer takes the time in which its matrices are read, and each launch on top. So there
// is no routing, and there are two kernels: one for the hidden rows, and one for the outputs and their sum.
//
// In both, a block multiplies one visit's vector by a strip of a matrix. The visits of a strip run side by
// side, so those that share an expert find its matrix in L2.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "ops/expert_decode/problem.h"

namespace gatherops {
namespace {

constexpr int kStrip = ExpertDecode::kStrip, kVector = 8, kStripLanes = kStrip / kVector;
constexpr int kHiddenThreads = 512, kOutputThreads = 256;
constexpr int kLoadsInFlight = 16;  // of each thread

template <class T>
struct alignas(16) Vector {
  T elements[kVector];
};

// The visit's expert, or -1 if it is dropped.
__device__ int expert_of(const ExpertDecode& p, int visit) {
  const int32_t id = p.experts[visit];
  const int64_t expert = int64_t{id} - (p.first_expert ? *p.first_expert : 0);
  int earlier = 0;
  for (int v = 0; p.capacity <= visit && v < visit; ++v) earlier += p.experts[v] == id;
  return expert >= 0 && expert < p.groups && earlier < p.capacity ? expert : -1;
}

// Multiplies `vector` by kCount strips of `rows` rows, of which the first `columns` columns exist. Threads 0
// to kStrip - 1 get the results of their column.
template <int kThreads, int kCount, class T, class V>
__device__ void multiply_strips(const V* vector, const T* const (&strips)[kCount], int64_t pitch, int rows,
                                int columns, float (&results)[kCount]) {
  constexpr int kRowStep = kThreads / kStripLanes, kRowsInFlight = kLoadsInFlight / kCount;
  const int column = threadIdx.x % kStripLanes * kVector;
  uintptr_t address_bits = pitch * sizeof(T) | columns * sizeof(T);
  for (const T* strip : strips) address_bits |= reinterpret_cast<uintptr_t>(strip);

  float sums[kCount][kVector] = {};
  int64_t row = column < columns ? threadIdx.x / kStripLanes : rows;
  for (; address_bits % 16 == 0 && row < rows; row += kRowsInFlight * kRowStep) {
    Vector<T> loaded[kRowsInFlight][kCount] = {};
    float factors[kRowsInFlight] = {};
#pragma unroll
    for (int i = 0; i < kRowsInFlight; ++i) {
      const int64_t own = row + i * kRowStep;
      if (own >= rows) continue;
      factors[i] = float(vector[own]);
#pragma unroll
      for (int s = 0; s < kCount; ++s) {
        reinterpret_cast<uint4&>(loaded[i][s]) =
            __ldg(reinterpret_cast<const uint4*>(strips[s] + own * pitch + column));
      }
    }
#pragma unroll
    for (int i = 0; i < kRowsInFlight * kCount * kVector; ++i) {
      const int r = i / (kCount * kVector), s = i / kVector % kCount, e = i % kVector;
      sums[s][e] += factors[r] * float(loaded[r][s].elements[e]);
    }
  }
  for (; row < rows; row += kRowStep) {  // the same, for strips that are not aligned
#pragma unroll
    for (int i = 0; i < kCount * kVector; ++i) {
      const int s = i / kVector, e = i % kVector;
      if (column + e < columns) sums[s][e] += float(vector[row]) * float(strips[s][row * pitch + column + e]);
    }
  }

  __shared__ float of_warps[kCount][kThreads / kWarp][kStrip];
#pragma unroll
  for (int i = 0; i < kCount * kVector; ++i) {
    float sum = sums[i / kVector][i % kVector];
    for (int distance = kStripLanes; distance < kWarp; distance *= 2)
      sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (lane_index() < kStripLanes) of_warps[i / kVector][threadIdx.x / kWarp][column + i % kVector] = sum;
  }
  __syncthreads();
  for (int s = 0; s < kCount && threadIdx.x < kStrip; ++s) {
    results[s] = 0;
    for (int warp = 0; warp < kThreads / kWarp; ++warp) results[s] += of_warps[s][warp][threadIdx.x];
  }
}

template <class T>
__global__ void __launch_bounds__(kHiddenThreads)
    find_hidden_rows(const __grid_constant__ ExpertDecode p, DecodeScratch scratch) {
  const int64_t counters = p.tokens * ceil_div(p.width, kStrip);
  for (int64_t i = threadIdx.x; blockIdx.x == 0 && i < counters; i += kHiddenThreads) scratch.finished[i] = 0;

  const int visits = p.tokens * p.k, visit = blockIdx.x % visits, first = blockIdx.x / visits * kStrip;
  const int expert = expert_of(p, visit), columns = min(p.hidden - first, kStrip);
  if (expert < 0) return;
  const int64_t corner = int64_t{expert} * p.width * p.up_pitch + first;
  const T* const strips[] = {static_cast<const T*>(p.gate) + corner,
                             static_cast<const T*>(p.linear) + corner};
  float products[2];
  multiply_strips<kHiddenThreads>(static_cast<const T*>(p.x) + int64_t{visit / p.k} * p.width, strips,
                                  p.up_pitch, p.width, columns, products);
  if (threadIdx.x >= columns) return;
  const auto [gate, linear] = products;
  scratch.hidden[int64_t{visit} * p.hidden + first + threadIdx.x] =
      gate / (1 + expf(-gate)) * linear * p.weights[visit];
}

// Of a token's blocks for one strip, the last to finish adds up their outputs, in the order of the visits.
template <class T>
__global__ void __launch_bounds__(kOutputThreads, 2)
    find_outputs(const __grid_constant__ ExpertDecode p, DecodeScratch scratch) {
  const int visits = p.tokens * p.k, visit = blockIdx.x % visits, strip = blockIdx.x / visits,
            first = strip * kStrip;
  const int expert = expert_of(p, visit), columns = min(p.width - first, kStrip);
  const int64_t token = visit / p.k, column = first + threadIdx.x;
  float output[1] = {};
  if (expert >= 0) {
    const T* const strips[] = {static_cast<const T*>(p.down) + int64_t{expert} * p.hidden * p.width + first};
    multiply_strips<kOutputThreads>(scratch.hidden + int64_t{visit} * p.hidden, strips, p.width, p.hidden,
                                    columns, output);
  }
  if (threadIdx.x < columns) {
    scratch.outputs[int64_t{visit} * p.width + column] = output[0];
    __threadfence();
  }
  __syncthreads();
  unsigned* finished = scratch.finished + token * ceil_div(p.width, kStrip) + strip;
  if (!any_in_block(threadIdx.x == 0 && atomicAdd(finished, 1) == p.k - 1) || threadIdx.x >= columns) return;
  __threadfence();
  float sum = 0;
#pragma unroll 8
  for (int j = 0; j < p.k; ++j) sum += __ldcg(scratch.outputs + (token * p.k + j) * p.width + column);
  static_cast<T*>(p.out)[token * p.width + column] = T(sum);
}

template <class T>
void decode(const ExpertDecode& p, Stream stream) {
  Workspace workspace = p.scratch;
  const DecodeScratch scratch(workspace, p.tokens, p.k, p.width, p.hidden);
  const int visits = p.tokens * p.k;
  launch(find_hidden_rows<T>, {visits * ceil_div(p.hidden, kStrip), kHiddenThreads}, stream, p, scratch);
  launch(find_outputs<T>, {visits * ceil_div(p.width, kStrip), kOutputThreads}, stream, p, scratch);
}

}  // namespace

void run(const ExpertDecode& p, Stream stream) {
  note_path("expert_decode.strips");
  p.type == FloatType::kF16 ? decode<__half>(p, stream) : decode<__nv_bfloat16>(p, stream);
}

}  // namespace gatherops
