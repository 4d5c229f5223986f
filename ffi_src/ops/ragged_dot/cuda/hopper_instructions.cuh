// Hopper's instructions for asynchronous copies (TMA), their barriers, and warpgroup products (wgmma).
// Addresses of shared memory are 32-bit.
#pragma once

#include <cuda.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

namespace gatherops::hopper {

// A barrier in shared memory. A phase ends when all arrivals, and all the bytes that they announced, are
// there.
struct Barrier {
  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }
  __device__ void arrive_and_expect(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(bytes)
                 : "memory");
  }
  // Waits until the latest phase with this parity has ended. At first that holds for parity 1.
  __device__ void wait(uint32_t parity) const {
    asm volatile(
        "{ .reg .pred done;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again; }" ::"r"(address),
        "r"(parity)
        : "memory");
  }
};

// True in one lane of the warp, always the same. Copies are started under this test: under `lane == 0`, ptxas
// 13.0 has dropped a coordinate of one.
__device__ inline bool is_elected() {
  uint32_t elected;
  asm volatile("{ .reg .pred one; elect.sync _|one, 0xffffffff; selp.u32 %0, 1, 0, one; }" : "=r"(elected));
  return elected;
}

// Lets the copy engine see what this thread has written to shared memory.
__device__ inline void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

// Copies the box at `corner` of a three-dimensional tensor. Elements outside the tensor load as zeros.
__device__ inline void load_box(const CUtensorMap& tensor, int3 corner, uint32_t to, Barrier done) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], "
      "[%5];" ::"r"(to),
      "l"(&tensor), "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(done.address)
      : "memory");
}

// Elements outside the tensor are not stored.
__device__ inline void store_box(const CUtensorMap& tensor, int3 corner, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\n"
      "cp.async.bulk.commit_group;" ::"l"(&tensor),
      "r"(corner.x), "r"(corner.y), "r"(corner.z), "r"(from)
      : "memory");
}

// Waits until all but the last kPending of this thread's stores have read their shared memory.
template <int kPending>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Stores four 8 by 8 matrices of 16-bit elements. Lane i gives the address of row i % 8 of matrix i / 8.
__device__ inline void store_matrices(uint32_t row, const uint32_t (&pairs)[4]) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row), "r"(pairs[0]),
               "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
               : "memory");
}

// A thread's share of a warpgroup's 64 by 256 sums. Warp w has the rows from 16 w on. Of each 8 columns, lane
// l has columns 2 (l % 4) and the next, first in row l / 4 and then in row l / 4 + 8.
using Sums = float[128];

// Describes an operand that lies in lines of 128 bytes, swizzled as the copy engine leaves them. Where the
// lines run across the terms, each 64 rows or columns of the result have a box of their own.
__device__ inline uint64_t describe(uint32_t address, uint32_t box_bytes) {
  constexpr uint64_t kEightLines = 1024, kSwizzle128 = 1;
  return (address & 0x3ffff) >> 4 | uint64_t{box_bytes >> 4} << 16 | kEightLines >> 4 << 32 |
         kSwizzle128 << 62;
}

__device__ inline uint64_t moved(uint64_t description, uint32_t bytes) { return description + (bytes >> 4); }

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the last kPending committed groups of products.
template <int kPending>
__device__ void wait_for_products() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the sums across a wait.
__device__ inline void pin(Sums& sums) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// clang-format off
#define GATHEROPS_SUM_NAMES \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, " \
  "%21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, " \
  "%40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, " \
  "%59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, " \
  "%78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, " \
  "%97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, %112, " \
  "%113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define GATHEROPS_SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define GATHEROPS_SUMS_16(i) \
  GATHEROPS_SUMS_4(i), GATHEROPS_SUMS_4(i + 4), GATHEROPS_SUMS_4(i + 8), GATHEROPS_SUMS_4(i + 12)
#define GATHEROPS_SUMS_64(i) \
  GATHEROPS_SUMS_16(i), GATHEROPS_SUMS_16(i + 16), GATHEROPS_SUMS_16(i + 32), GATHEROPS_SUMS_16(i + 48)
#define GATHEROPS_WGMMA(type) \
  asm volatile("{ .reg .pred adds; setp.ne.b32 adds, %130, 0;\n" \
               "wgmma.mma_async.sync.aligned.m64n256k16.f32." type "." type \
               " {" GATHEROPS_SUM_NAMES "}, %128, %129, adds, 1, 1, %131, %132; }" \
               : GATHEROPS_SUMS_64(0), GATHEROPS_SUMS_64(64) \
               : "l"(a), "l"(b), "r"(int{adds}), "n"(int{kAAcross}), "n"(int{kBAcross}))
// clang-format on

// Starts 16 terms of each sum, which begins anew unless `adds`. The flags say that an operand's lines run
// across the terms, and not along them.
template <class T, bool kAAcross, bool kBAcross>
__device__ void multiply(Sums& sums, uint64_t a, uint64_t b, bool adds) {
  if constexpr (std::is_same_v<T, __half>) {
    GATHEROPS_WGMMA("f16");
  } else {
    GATHEROPS_WGMMA("bf16");
  }
}

}  // namespace gatherops::hopper
