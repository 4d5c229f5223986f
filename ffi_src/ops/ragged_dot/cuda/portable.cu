// The grouped matmul for every GPU from sm_80 on, and for the widths and pointers that Hopper's copy engine
// does not take. It also chooses between the two kernels.
//
// A block takes tiles of 128 by 128 results in turn. Its threads copy the operands into a ring of stages,
// with zeros beyond a group's end. Each of its eight warps multiplies 64 by 32 results on the tensor cores,
// through the wmma interface to mma.sync.
#include <cuda_pipeline.h>
#include <mma.h>

#include "base/cuda/launch.cuh"
#include "base/paths.h"
#include "ops/ragged_dot/cuda/kernels.h"
#include "ops/ragged_dot/cuda/schedule.cuh"

namespace gatherops {
namespace ragged {
namespace {

constexpr int kTile = kPortableTiling.m, kTerms = kPortableTiling.k, kStages = kPortableTiling.stages;
static_assert(kPortableTiling.n == kTile);
constexpr int kFragment = 16, kWarpM = 64, kWarpN = 32, kThreads = kTile / kWarpM * (kTile / kWarpN) * kWarp;
constexpr int kVector = 8;  // elements of a 16-byte copy, and the padding that spreads lines over the banks
constexpr int kOperandElements = kTile * (kTerms + kVector);
constexpr int kSharedBytes = kStages * 2 * kOperandElements * 2;

#ifndef GATHEROPS_BEFORE_AMPERE
namespace wmma = nvcuda::wmma;

// What a tile reads of one operand. Its lines in memory run along the terms of the sums, or else across them.
template <class T, bool kAcross>
struct Operand {
  static constexpr int kLines = kAcross ? kTerms : kTile, kWidth = kAcross ? kTile : kTerms;
  static constexpr int kPitch = kWidth + kVector;  // in shared memory

  const T* data;
  int64_t pitch;
  int extent, terms;  // `extent` counts the rows or columns of the result from the tile's corner on

  // Starts to copy the terms from k on, in the widest pieces that the lines are aligned to.
  __device__ void copy(int k, T* to) const {
    const uintptr_t address_bits = reinterpret_cast<uintptr_t>(data) | pitch * sizeof(T);
    if (address_bits % sizeof(uint4) == 0) return copy_pieces<uint4>(k, to);
    if (address_bits % sizeof(uint32_t) == 0) return copy_pieces<uint32_t>(k, to);
    copy_pieces<uint16_t>(k, to);
  }

  template <class Piece>
  __device__ void copy_pieces(int k, T* to) const {
    constexpr int kElements = sizeof(Piece) / sizeof(T), kLineStep = kThreads * kElements / kWidth;
    const int lines = kAcross ? terms - k : extent, width = kAcross ? extent : terms - k;
    const int first = threadIdx.x * kElements / kWidth, column = threadIdx.x * kElements % kWidth;
    const T* from = data + (kAcross ? k * pitch : k) + first * pitch + column;
#pragma unroll 8
    for (int line = first, i = 0; i < kLines / kLineStep; ++i, line += kLineStep, from += kLineStep * pitch) {
      Piece* own = reinterpret_cast<Piece*>(to + line * kPitch + column);
      const bool exists = line < lines && column < width;
      if (exists && kElements > 1) {  // single elements have no asynchronous copy
        __pipeline_memcpy_async(own, from, std::max(sizeof(Piece), size_t{4}));
      } else {
        *own = exists ? __ldg(reinterpret_cast<const Piece*>(from)) : Piece{};
      }
    }
  }

  template <class Fragment>
  __device__ static void load(Fragment& fragment, const T* stage, int place, int term) {
    wmma::load_matrix_sync(fragment, stage + (kAcross ? term * kPitch + place : place * kPitch + term),
                           kPitch);
  }
};

using Sum = wmma::fragment<wmma::accumulator, kFragment, kFragment, kFragment, float>;
using Sums = Sum[kWarpM / kFragment][kWarpN / kFragment];

// `corner` is that of the warp's results in the tile.
template <class T, bool kAAcross, bool kBAcross>
__device__ void add_up(Sums& sums, Operand<T, kAAcross> a, Operand<T, kBAcross> b, int2 corner, T* ring) {
  using ALayout = std::conditional_t<kAAcross, wmma::col_major, wmma::row_major>;
  using BLayout = std::conditional_t<kBAcross, wmma::row_major, wmma::col_major>;
  const auto stage = [&](int step) { return ring + step % kStages * 2 * kOperandElements; };
  const int steps = ceil_div(a.terms, kTerms);
  for (int step = 1 - kStages; step < steps; ++step) {
    __pipeline_wait_prior(kStages - 2);
    __syncthreads();  // this step's stage is there, and everybody has left the one before
    if (const int ahead = step + kStages - 1; ahead < steps) {
      a.copy(ahead * kTerms, stage(ahead));
      b.copy(ahead * kTerms, stage(ahead) + kOperandElements);
    }
    __pipeline_commit();
    if (step < 0 || corner.x >= a.extent) continue;
#pragma unroll
    for (int term = 0; term < kTerms; term += kFragment) {
      wmma::fragment<wmma::matrix_b, kFragment, kFragment, kFragment, T, BLayout> columns[kWarpN / kFragment];
#pragma unroll
      for (int j = 0; j < kWarpN / kFragment; ++j) {
        b.load(columns[j], stage(step) + kOperandElements, corner.y + j * kFragment, term);
      }
#pragma unroll
      for (int i = 0; i < kWarpM / kFragment; ++i) {
        wmma::fragment<wmma::matrix_a, kFragment, kFragment, kFragment, T, ALayout> rows;
        a.load(rows, stage(step), corner.x + i * kFragment, term);
#pragma unroll
        for (int j = 0; j < kWarpN / kFragment; ++j) wmma::mma_sync(sums[i][j], rows, columns[j], sums[i][j]);
      }
    }
  }
}

// Stores those of a warp's sums that lie within `rows` and `columns`, 16 rows at a time through `buffer`.
template <class T>
__device__ void store(const Sums& sums, T* out, int64_t pitch, int rows, int columns, float* buffer) {
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < kWarpM / kFragment; ++i) {
#pragma unroll
    for (int j = 0; j < kWarpN / kFragment; ++j) {
      wmma::store_matrix_sync(buffer + j * kFragment, sums[i][j], kWarpN, wmma::mem_row_major);
    }
    __syncwarp();
    for (int row = 0; row < min(kFragment, rows - i * kFragment) && lane < columns; ++row) {
      out[(i * kFragment + row) * pitch + lane] = T(buffer[row * kWarpN + lane]);
    }
    __syncwarp();
  }
}
#endif

template <class T, Product kProduct>
__global__ void __launch_bounds__(kThreads, kPortableBlocksPerProcessor)
    multiply_groups(const __grid_constant__ RaggedDot p, int entry_blocks) {
#ifndef GATHEROPS_BEFORE_AMPERE
  constexpr bool kOuter = kProduct == Product::kOuter, kTransposed = kProduct == Product::kTransposed;
  extern __shared__ __align__(32) std::byte memory[];
  const int64_t entry = blockIdx.x / entry_blocks, width = p.a_width, n = p.n;
  const int warp = threadIdx.x / kWarp;
  const int2 corner{warp / (kTile / kWarpN) * kWarpM, warp % (kTile / kWarpN) * kWarpN};
  const T* a = reinterpret_cast<const T*>(p.a.data) + p.a.map(entry) * p.a_elements();
  const T* b = reinterpret_cast<const T*>(p.b.data) + p.b.map(entry) * p.b_elements();
  T* out = reinterpret_cast<T*>(p.out) + entry * p.out_elements();

  Schedule<kOuter, kTile, kTile> schedule(p, entry);
  Tile tile;
  for (unsigned number = blockIdx.x % entry_blocks; schedule.find(number, tile); number += entry_blocks) {
    const int rows = (kOuter ? p.a_width : tile.end - tile.begin) - tile.m, columns = p.n - tile.n;
    const T* own_a = a + tile.begin * width + (kOuter ? tile.m : tile.m * width);
    const T* own_b =
        b + (kOuter ? tile.begin : tile.group * width) * n + (kTransposed ? tile.n * width : tile.n);
    Sums sums;
#pragma unroll
    for (int i = 0; i < kWarpM / kFragment; ++i) {
#pragma unroll
      for (Sum& sum : sums[i]) wmma::fill_fragment(sum, 0.f);
    }
    add_up(sums, Operand<T, kOuter>{own_a, width, rows, tile.terms},
           Operand<T, !kTransposed>{own_b, kTransposed ? width : n, columns, tile.terms}, corner,
           reinterpret_cast<T*>(memory));
    __syncthreads();  // the ring becomes the warps' buffers
    const int64_t row = (kOuter ? tile.group * width : tile.begin) + tile.m + corner.x;
    store(sums, out + row * n + tile.n + corner.y, n, rows - corner.x, columns - corner.y,
          reinterpret_cast<float*>(memory) + warp * kFragment * kWarpN);
  }
#endif
}

void multiply_anywhere(const RaggedDot& p, Stream stream) {
  const int entry_blocks =
      blocks_per_entry(p, kPortableTiling, kPortableBlocksPerProcessor * multiprocessors());
  with_instance(p, [&](auto zero, auto product) {
    const auto kernel = multiply_groups<decltype(zero), decltype(product)::value>;
    cudaFuncAttributes attributes;
    check(cudaFuncGetAttributes(&attributes, kernel));
    if (attributes.ptxVersion < 80) {
      throw std::invalid_argument("this kernel needs sm_80 or later. Export the program again on this GPU.");
    }
    launch(kernel, {p.batch * entry_blocks, kThreads, kSharedBytes}, stream, p, entry_blocks);
  });
}

}  // namespace
}  // namespace ragged

void run(const RaggedDot& p, Stream stream) {
  if (take_path("ragged_dot.hopper", ragged::suits_hopper(p))) return ragged::multiply_on_hopper(p, stream);
  note_path("ragged_dot.portable");
  ragged::multiply_anywhere(p, stream);
}

}  // namespace gatherops
