// How a kernel that gives each row a team is launched, and how the team begins its row.
#pragma once

#include "base/paths.h"
#include "base/workspace.h"
#include "ops/sample/cuda/kept.cuh"

namespace gatherops::sampling {

struct Uniform {
  uint64_t u;  // the row's random number times 2^64
};

struct Options {
  float temperature, top_p, min_p;
  int32_t top_k;
  uint32_t random_bits;

  // The problem must be a __grid_constant__.
  template <class Problem>
  __device__ Options(const Problem& p, int64_t entry, uint32_t bits)
      : temperature(load_option(p.temperature, entry)),
        top_p(load_option(p.top_p, entry)),
        min_p(load_option(p.min_p, entry)),
        top_k(load_option(p.top_k, entry)),
        random_bits(bits) {}
};

// Sets up the block's shared memory, and runs the first pass. The row's summaries go to `scratch`, or if that
// is null, behind the list in the leader's shared memory.
template <FloatType kType>
__device__ __forceinline__ void begin_row(LogitRow<kType> logits, Options options, bool draws, Layout layout,
                                          std::byte* scratch) {
  const auto [temperature, top_p, min_p, top_k, random_bits] = options;
  Row<kType> row{logits, layout};
  row.prefetch(warp_in_team());
  row.summaries =
      scratch ? scratch + Cluster::index() * summary_bytes(layout.tiles, sizeof(LogitBits<kType>))
              : in_team_block(reinterpret_cast<std::byte*>(list_memory<Key>() + layout.capacity), kLeader);
  clear(shared_bins(), kBins);
  Cluster::arrive(), Cluster::wait();  // the leader's shared memory may be written only once it runs

  const Request request({temperature, top_k, top_p, min_p, row.logits.n}, draws);
  if (threadIdx.x == 0) {
    shared<Row<kType>>() = row;
    shared<Request>() = request;
    shared<Uniform>() = {uint64_t{random_bits} << 32 | 1u << 31};
    shared<Pass>().kind = Pass::kNone;
  }
  summarise(row, request);
  Cluster::sync();
}

template <class Problem>
using RowKernel = void (*)(Problem, Layout, std::byte* scratch);

// The kernel is compiled for kRoomyThreads.
template <class Problem>
void launch_rows(RowKernel<Problem> kernel, const Problem& p, int64_t rows, const Logits& logits,
                 Workspace workspace, Stream stream) {
  const int logit_bytes = bytes_of(logits.type);
  const Layout layout(logits.n, logit_bytes, max_shared_bytes());
  const int64_t row_scratch = scratch_bytes(logits.n, logit_bytes), processors = multiprocessors();
  std::byte* scratch = workspace.take<std::byte>(rows * row_scratch);

  const int64_t room = shared_room(kernel), static_bytes = max_shared_bytes() - room;
  const int64_t list_bytes = layout.capacity * sizeof(Key),
                summaries = summary_bytes(layout.tiles, logit_bytes);
  const bool shares =
      row_scratch == 0 || take_path("sample.shared_summaries", list_bytes + summaries <= room);
  if (!shares) note_path("sample.global_summaries");
  const int64_t shared_bytes = list_bytes + (shares ? summaries : 0);

  int blocks = wanted_cluster(rows, layout.tiles, processors);
  const uint32_t most = blocks > 1 ? max_cluster_blocks(kernel, kRoomyThreads, shared_bytes) : 1;
  blocks = std::min<int>(blocks, std::bit_floor(most));
  if (!take_path("sample.cluster", blocks > 1)) note_path("sample.block"), blocks = 1;

  // Where there are rows enough, several blocks to a processor hide each other's barriers.
  const int64_t block_bytes =
      shared_bytes + static_bytes + device_attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  const int64_t residents =
      std::min(ceil_div(rows, processors),
               device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / block_bytes);
  const int threads = block_threads(ceil_div(layout.tiles, blocks), residents);
  launch(kernel, {rows * blocks, threads, shared_bytes, blocks}, stream, p, layout,
         shares ? nullptr : scratch);
}

}  // namespace gatherops::sampling
