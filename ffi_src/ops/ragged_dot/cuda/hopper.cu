// The grouped matmul on Hopper. This file is compiled for sm_90a alone.
//
// Each multiprocessor runs one block, which takes tiles of 128 by 256 results in turn. One warp has the copy
// engine load the operands into a ring of stages, in boxes of 64 by 64 elements. Two warpgroups multiply them
// for 64 rows each, and their warps hand the results back to the copy engine. Meanwhile the ring fills with
// the operands of the next tile.
//
// Blocks draw the numbers of their tiles from a counter. So neighbouring tiles run at the same time and share
// their operands in L2, although the tiles at the groups' ends are quicker than the others.
//
// A box of rows may reach into the next group. Where each row has a result of its own, the extra results are
// not stored. Where the rows are the terms of the sums, the copy engine loads zeros instead: see
// `rows_in_windows`.
#include <cudaTypedefs.h>

#include <array>

#include "base/cuda/launch.cuh"
#include "ops/ragged_dot/cuda/hopper_instructions.cuh"
#include "ops/ragged_dot/cuda/kernels.h"
#include "ops/ragged_dot/cuda/schedule.cuh"

namespace gatherops::ragged {
namespace {

using namespace hopper;

constexpr int kTileM = kHopperTiling.m, kTileN = kHopperTiling.n, kStages = kHopperTiling.stages;
constexpr int kBox = kHopperTiling.k, kLineBytes = 2 * kBox, kBoxBytes = kBox * kLineBytes;
constexpr int kABoxes = kTileM / kBox, kBBoxes = kTileN / kBox, kStageBytes = (kABoxes + kBBoxes) * kBoxBytes;
constexpr int kGroupWarps = 4, kMultiplyingWarps = kABoxes * kGroupWarps,
              kThreads = (kMultiplyingWarps + 1) * kWarp;
// A warp stores its rows of the result through two buffers of 64 columns each.
constexpr int kWarpRows = kBox / kGroupWarps, kOutBytes = kWarpRows * kLineBytes;
// The swizzle repeats at this distance, so the boxes are aligned to it.
constexpr int kSwizzleBytes = 8 * kLineBytes;
constexpr int kRingBytes = kStages * kStageBytes,
              kBarriersAt = kRingBytes + kMultiplyingWarps * 2 * kOutBytes;
constexpr int kMailboxAt = kBarriersAt + 2 * kStages * sizeof(uint64_t);
constexpr int kSharedBytes = kSwizzleBytes + kMailboxAt + 3 * sizeof(uint64_t);

constexpr int kChunk = 8, kChunks = kBox / kChunk;  // the swizzle permutes a line's chunks of 8 elements

// The bytes from the start of a box to a chunk.
__device__ uint32_t swizzled(int line, int chunk) {
  return line * kLineBytes + (chunk ^ line % 8) * 2 * kChunk;
}

struct Tensors {
  CUtensorMap a, b, out;
};

// A position in the ring of stages.
struct Ring {
  uint32_t shared;
  uint32_t stage = 0, parity = 0;

  __device__ uint32_t box(int i) const { return shared + stage * kStageBytes + i * kBoxBytes; }
  __device__ Barrier loaded() const { return {shared + kBarriersAt + 16 * stage}; }
  __device__ Barrier consumed() const { return {loaded().address + 8}; }
  __device__ void advance() {
    if (++stage == kStages) stage = 0, parity ^= 1;
  }
};

// Passes the number of each tile from the loading warp to the others. Whole warps call it.
struct Mailbox {
  uint32_t address;
  uint32_t parity = 0;

  __device__ Barrier posted() const { return {address}; }
  __device__ Barrier taken() const { return {address + 8}; }
  __device__ unsigned& number() const {
    return *static_cast<unsigned*>(__cvta_shared_to_generic(address + 16));
  }

  __device__ void post(unsigned next) {
    taken().wait(parity ^= 1);
    __syncwarp();  // a lane that still waited could miss that phase
    if (lane_index() == 0) number() = next, posted().arrive();
    __syncwarp();
  }

  __device__ unsigned take() {
    posted().wait(parity);
    parity ^= 1;
    const unsigned next = __shfl_sync(kAllLanes, number(), 0);
    taken().arrive();
    return next;
  }
};

// The corner of the box of `rows_in_windows` that has the group's terms from k on, and zeros. The box begins
// before a window that starts at those rows, or else it runs over the end of one that ends with them.
__device__ int3 terms_in_window(const RaggedDot& p, int entry, const Tile& tile, int k, int column) {
  const int row = tile.begin + k, zeros = max(kBox - (tile.end - row), 0), window = entry * p.rows + row;
  return row <= p.rows - kBox ? int3{column, -zeros, window} : int3{column, zeros, window - zeros};
}

template <Product kProduct>
using TileSchedule = Schedule<kProduct == Product::kOuter, kTileM, kTileN>;

// `number` is that of the block's first tile, and `drawn` counts the tiles after the blocks' first ones.
template <Product kProduct>
__device__ void load_tiles(const RaggedDot& p, const Tensors& tensors, Ring ring, int entry, unsigned number,
                           int blocks, unsigned* drawn) {
  constexpr bool kOuter = kProduct == Product::kOuter;
  const int a_entry = p.a.map(entry), b_entry = p.b.map(entry);
  TileSchedule<kProduct> schedule(p, entry);
  Mailbox mailbox{ring.shared + kMailboxAt};
  for (Tile tile; mailbox.post(number), schedule.find(number, tile);) {
    for (int k = 0; k < tile.terms; k += kBox, ring.advance()) {
      ring.consumed().wait(ring.parity ^ 1);
      if (!is_elected()) continue;
      ring.loaded().arrive_and_expect(kStageBytes);
#pragma unroll
      for (int i = 0; i < kBBoxes; ++i) {
        const int n = tile.n + i * kBox;
        const int matrix = b_entry * p.groups + tile.group;
        const int3 corner = kOuter                        ? terms_in_window(p, b_entry, tile, k, n)
                            : kProduct == Product::kPlain ? int3{n, k, matrix}
                                                          : int3{k, n, matrix};
        load_box(tensors.b, corner, ring.box(kABoxes + i), ring.loaded());
      }
#pragma unroll
      for (int i = 0; i < kABoxes; ++i) {
        const int m = tile.m + i * kBox;
        const int row =
            m < tile.end - tile.begin ? tile.begin + m : p.rows;  // a box past the end reads nothing
        load_box(tensors.a, kOuter ? terms_in_window(p, a_entry, tile, k, m) : int3{k, row, a_entry},
                 ring.box(i), ring.loaded());
      }
    }
    number = blocks + __shfl_sync(kAllLanes, lane_index() == 0 ? atomicAdd(drawn, 1) : 0, 0);
  }
}

// Adds up a warpgroup's half of a tile. It releases each stage once the products of the next are under way.
template <class T, Product kProduct>
__device__ void add_up(Sums& sums, Ring& ring, int half, int terms) {
  constexpr bool kAAcross = kProduct == Product::kOuter, kBAcross = kProduct != Product::kTransposed;
  constexpr int kStepTerms = 16;
  const bool releases = threadIdx.x % kWarp == 0;
  Barrier previous{};
#pragma unroll 1
  for (int k = 0; k < terms; k += kBox, ring.advance()) {
    const uint64_t a = describe(ring.box(half), kBoxBytes), b = describe(ring.box(kABoxes), kBoxBytes);
    ring.loaded().wait(ring.parity);
    begin_products();
#pragma unroll
    for (int term = 0; term < kBox; term += kStepTerms) {
      multiply<T, kAAcross, kBAcross>(sums, moved(a, term * (kAAcross ? kLineBytes : 2)),
                                      moved(b, term * (kBAcross ? kLineBytes : 2)), k + term > 0);
    }
    commit_products();
    wait_for_products<1>();
    if (releases && k > 0) previous.arrive();
    previous = ring.consumed();
  }
  wait_for_products<0>();
  pin(sums);
  if (releases && terms > 0) previous.arrive();
}

// For a warpgroup without rows.
__device__ void pass_over(Ring& ring, int terms) {
  for (int k = 0; k < terms; k += kBox, ring.advance()) {
    ring.loaded().wait(ring.parity);
    __syncwarp();
    if (threadIdx.x % kWarp == 0) ring.consumed().arrive();
  }
}

template <class T>
__device__ uint32_t rounded_pair(float low, float high) {
  if constexpr (std::is_same_v<T, __half>) {
    const __half2 pair = __floats2half2_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  } else {
    const __nv_bfloat162 pair = __floats2bfloat162_rn(low, high);
    return reinterpret_cast<const uint32_t&>(pair);
  }
}

// The copy engine would write past the end of a group, so the warp itself stores a box that holds that end.
__device__ void store_short_box(const RaggedDot& p, int3 corner, int rows, uint32_t buffer) {
  const int chunk = lane_index() % kChunks, column = corner.x + chunk * kChunk;
  const int64_t first_row = int64_t{corner.z} * (p.is_outer() ? p.a_width : p.rows) + corner.y;
  for (int row = lane_index() / kChunks; row < rows && column < p.n; row += kWarp / kChunks) {
    *reinterpret_cast<uint4*>(p.out + 2 * ((first_row + row) * p.n + column)) =
        *static_cast<const uint4*>(__cvta_shared_to_generic(buffer + swizzled(row, chunk)));
  }
}

// Stores `rows` of a warp's 16 rows from `corner` on, or zeros if the sums had no terms.
template <class T>
__device__ void store_rows(const Sums& sums, bool has_terms, const RaggedDot& p, const CUtensorMap& out,
                           int3 corner, int rows, uint32_t buffers) {
  const uint32_t kept_bits = has_terms ? ~0u : 0;
  const bool is_short = rows < kWarpRows;
  if (is_short) wait_for_stores<0>();
#pragma unroll
  for (int box = 0; box < kBBoxes; ++box, corner.x += kBox) {
    const uint32_t buffer = buffers + box % 2 * kOutBytes;
    wait_for_stores<1>();
    __syncwarp();
#pragma unroll
    for (int chunk = 0; chunk < kChunks; chunk += 2) {
      uint32_t pairs[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int first = (box * kBox + chunk * kChunk) / 2 + 2 * i;
        pairs[i] = rounded_pair<T>(sums[first], sums[first + 1]) & kept_bits;
      }
      store_matrices(buffer + swizzled(lane_index() % kWarpRows, chunk + lane_index() / kWarpRows), pairs);
    }
    publish_shared();
    __syncwarp();
    if (is_short) {
      store_short_box(p, corner, rows, buffer);
    } else if (is_elected()) {
      store_box(out, corner, buffer);
    }
  }
}

template <class T, Product kProduct>
__device__ void multiply_tiles(const RaggedDot& p, const CUtensorMap& out, Ring ring, int warp, int entry) {
  constexpr bool kOuter = kProduct == Product::kOuter;
  const int half = warp / kGroupWarps;
  TileSchedule<kProduct> schedule(p, entry);
  Sums sums = {};
  Mailbox mailbox{ring.shared + kMailboxAt};
  for (Tile tile; schedule.find(mailbox.take(), tile);) {
    const int rows = (kOuter ? p.a_width : tile.end - tile.begin) - tile.m, m = tile.m + warp * kWarpRows;
    if (rows <= half * kBox) {
      pass_over(ring, tile.terms);
      continue;
    }
    add_up<T, kProduct>(sums, ring, half, tile.terms);
    if (rows <= warp * kWarpRows) continue;
    const int3 corner =
        kOuter ? int3{tile.n, m, entry * p.groups + tile.group} : int3{tile.n, tile.begin + m, entry};
    store_rows<T>(sums, tile.terms > 0, p, out, corner, rows - warp * kWarpRows,
                  ring.shared + kRingBytes + warp * 2 * kOutBytes);
  }
  wait_for_stores<0>();  // shared memory must outlive them
}

template <class T, Product kProduct>
__global__ void __launch_bounds__(kThreads, 1)
    multiply_groups(const __grid_constant__ RaggedDot p, const __grid_constant__ Tensors tensors,
                    int entry_blocks, unsigned* drawn) {
  extern __shared__ std::byte memory[];
  const Ring ring{uint32_t(round_up(__cvta_generic_to_shared(memory), kSwizzleBytes))};
  if (threadIdx.x < kStages) {
    const Ring own{ring.shared, threadIdx.x};
    own.loaded().init(1);
    own.consumed().init(kMultiplyingWarps);
    if (const Mailbox mailbox{ring.shared + kMailboxAt}; threadIdx.x == 0) {
      mailbox.posted().init(1);
      mailbox.taken().init(kMultiplyingWarps * kWarp);
    }
    publish_shared();
  }
  __syncthreads();
  // The shuffle tells the compiler that a warp's lanes agree.
  const int warp = __shfl_sync(kAllLanes, threadIdx.x / kWarp, 0);
  const int entry = blockIdx.x / entry_blocks, first = blockIdx.x % entry_blocks;
  if (warp == kMultiplyingWarps) {
    load_tiles<kProduct>(p, tensors, ring, entry, first, entry_blocks, drawn + entry);
  } else {
    multiply_tiles<T, kProduct>(p, tensors.out, ring, warp, entry);
  }
}

// A tensor of 16-bit elements, of which a box holds `box_rows` lines. The sizes go from the inside out.
CUtensorMap tensor(const std::byte* data, std::array<cuuint64_t, 3> sizes, cuuint64_t outer_stride,
                   unsigned box_rows) {
  static const auto encode = [] {
    void* function;
    check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint64_t strides[] = {2 * sizes[0], 2 * outer_stride};
  const cuuint32_t box[] = {kBox, box_rows, 1}, steps[] = {1, 1, 1};
  CUtensorMap map;
  const CUresult status =
      encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 3, const_cast<std::byte*>(data), sizes.data(), strides,
             box, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
             CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  if (status != CUDA_SUCCESS)
    throw std::runtime_error("CUDA refused a tensor map: " + std::to_string(status));
  return map;
}

CUtensorMap matrices(const std::byte* data, cuuint64_t count, cuuint64_t height, cuuint64_t width,
                     unsigned box_rows) {
  return tensor(data, {width, height, count}, height * width, box_rows);
}

// The copy engine stops only at a tensor's borders, and a group may end anywhere. So the rows are described
// as overlapping windows, of which number w holds the 64 rows from w on. No window may leave the array,
// because the copy engine also touches parts of a tensor that no box asks for.
CUtensorMap rows_in_windows(const std::byte* data, cuuint64_t rows, cuuint64_t width) {
  return tensor(data, {width, kBox, rows - kBox + 1}, width, kBox);
}

Tensors tensors_of(const RaggedDot& p) {
  const int64_t a_entries = entries_of(p.a.map, p.batch), b_entries = entries_of(p.b.map, p.batch);
  if (p.is_outer()) {
    return {rows_in_windows(p.a.data, a_entries * p.rows, p.a_width),
            rows_in_windows(p.b.data, b_entries * p.rows, p.n),
            matrices(p.out, p.batch * p.groups, p.a_width, p.n, kWarpRows)};
  }
  const auto [height, width] =
      p.product == Product::kPlain ? std::pair(p.a_width, p.n) : std::pair(p.n, p.a_width);
  return {matrices(p.a.data, a_entries, p.rows, p.a_width, kBox),
          matrices(p.b.data, b_entries * p.groups, height, width, kBox),
          matrices(p.out, p.batch, p.rows, p.n, kWarpRows)};
}

}  // namespace

bool suits_hopper(const RaggedDot& p) {
  const auto address = [](const std::byte* data) { return reinterpret_cast<uintptr_t>(data); };
  const bool is_aligned =
      (address(p.a.data) | address(p.b.data) | address(p.out) | 2 * (p.a_width | p.n)) % 16 == 0;
  const bool has_coordinates =
      std::max({p.batch * p.rows, p.batch * p.groups, int64_t{p.a_width | p.n}}) < INT32_MAX - kTileN;
  const bool has_windows = !p.is_outer() || p.rows >= 2 * kBox;  // then one begins or ends at each row
  return is_aligned && has_coordinates && has_windows &&
         device_attribute(cudaDevAttrComputeCapabilityMajor) == 9 && max_shared_bytes() >= kSharedBytes;
}

void multiply_on_hopper(const RaggedDot& p, Stream stream) {
  auto* drawn = Workspace(p.scratch).take<unsigned>(p.batch);
  check(cudaMemsetAsync(drawn, 0, p.batch * sizeof *drawn, stream));
  const Tensors tensors = tensors_of(p);
  const int entry_blocks = blocks_per_entry(p, kHopperTiling, multiprocessors());
  with_instance(p, [&](auto zero, auto product) {
    launch(multiply_groups<decltype(zero), decltype(product)::value>,
           {p.batch * entry_blocks, kThreads, kSharedBytes}, stream, p, tensors, entry_blocks, drawn);
  });
}

}  // namespace gatherops::ragged
