// Sampling by selection and an inverse-transform draw, in one kernel. A block takes a row, or a cluster does
// where there are too few rows to fill the GPU. Each row finds its own way by its options.
//
// kept.cuh lists the steps. The first pass over the row is the only one if there are no filters, or if they
// keep up to a few thousand tokens, whose chunks alone are read again. Otherwise there is one more as a rule,
// from L2 where that holds the rows. The draw scans the tiles' weights and then one tile. Filtered logits
// take one write, and one more read if many stay.
#include "base/paths.h"
#include "ops/sample/cuda/kept.cuh"
#include "ops/sample/problem.h"

namespace gatherops {
namespace sampling {
namespace {

struct Uniform {
  uint64_t u;  // the row's random number times 2^64
};

// Reads the row's options, sets up the block's shared memory, and runs the first pass.
template <FloatType kType>
__device__ __forceinline__ void begin_row(const Sample& p, Layout layout, std::byte* scratch) {
  const uint32_t index = Cluster::index();
  const float temperature = load_option(p.temperature, index), top_p = load_option(p.top_p, index);
  const float min_p = load_option(p.min_p, index);
  const int32_t top_k = load_option(p.top_k, index);
  const uint32_t random_bits = p.filtered ? 0 : load_option(p.random_bits, index);
  Row<kType> row{{p.logits, index}, layout};
  row.prefetch(warp_in_team());
  row.summaries =
      scratch ? scratch + index * summary_bytes(layout.tiles, sizeof(LogitBits<kType>))
              : in_team_block(reinterpret_cast<std::byte*>(list_memory<Key>() + layout.capacity), kLeader);
  clear(shared_bins(), kBins);
  Cluster::arrive(), Cluster::wait();  // the leader's shared memory may be written only once it runs

  const Request request({temperature, top_k, top_p, min_p, row.logits.n}, /*draws=*/!p.filtered);
  if (threadIdx.x == 0) {
    shared<Row<kType>>() = row;
    shared<Request>() = request;
    shared<Uniform>() = {uint64_t{random_bits} << 32 | 1u << 31};
    shared<Pass>().kind = Pass::kNone;
  }
  summarise(row, request);
  Cluster::sync();
}

// The rows' summaries go to `scratch`, or if that is null, behind the list in the leader's shared memory.
template <FloatType kType, int kProcessorThreads>
__global__ void __launch_bounds__(kProcessorThreads, 1)
    sample_rows(const __grid_constant__ Sample p, Layout layout, std::byte* scratch) {
  begin_row<kType>(p, layout, scratch);
  if (Cluster::block() != kLeader) {
    while (join_pass<kType>()) continue;
    return;
  }
  const Kept<kType> kept(shared<Row<kType>>(), shared<Request>());
  const int64_t index = Cluster::index();
  if (p.filtered) {
    kept.write_and_dismiss(reinterpret_cast<LogitBits<kType>*>(p.filtered) + index * p.logits.n);
  } else {
    Cluster::arrive();  // dismisses the team
    const Draw draw = kept.is_void() ? Draw{~0u, kNaN} : kept.draw(shared<Uniform>().u);
    if (threadIdx.x == 0) p.tokens[index] = draw.position, p.log_probs[index] = draw.log_prob;
  }
  Cluster::wait();
}

using Kernel = void (*)(Sample, Layout, std::byte*);

void launch_rows(Kernel kernel, Kernel crowded_kernel, const Sample& p, Stream stream) {
  const int logit_bytes = bytes_of(p.logits.type);
  const Layout layout(p.logits.n, logit_bytes, max_shared_bytes());
  const int64_t row_scratch = scratch_bytes(p.logits.n, logit_bytes), processors = multiprocessors();
  std::byte* scratch = Workspace(p.scratch).take<std::byte>(p.rows * row_scratch);

  const int64_t room = shared_room(kernel), static_bytes = max_shared_bytes() - room;
  const int64_t list_bytes = layout.capacity * sizeof(Key),
                summaries = summary_bytes(layout.tiles, logit_bytes);
  const bool shares =
      row_scratch == 0 || take_path("sample.shared_summaries", list_bytes + summaries <= room);
  if (!shares) note_path("sample.global_summaries");
  const int64_t shared_bytes = list_bytes + (shares ? summaries : 0);

  int blocks = wanted_cluster(p.rows, layout.tiles, processors);
  const uint32_t most = blocks > 1 ? max_cluster_blocks(kernel, kRoomyThreads, shared_bytes) : 1;
  blocks = std::min<int>(blocks, std::bit_floor(most));
  if (!take_path("sample.cluster", blocks > 1)) note_path("sample.block"), blocks = 1;

  // Where there are rows enough, several blocks to a processor hide each other's barriers.
  const int64_t block_bytes =
      shared_bytes + static_bytes + device_attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  const int64_t residents =
      std::min(ceil_div(p.rows, processors),
               device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / block_bytes);
  const int64_t tiles = ceil_div(layout.tiles, blocks);
  const bool is_crowded = take_path("sample.crowded", suits_crowding(tiles, residents));
  const int threads = block_threads(tiles, residents, is_crowded ? kCrowdedThreads : kRoomyThreads);
  launch(is_crowded ? crowded_kernel : kernel, {p.rows * blocks, threads, shared_bytes, blocks}, stream, p,
         layout, shares ? nullptr : scratch);
}

}  // namespace
}  // namespace sampling

void run(const Sample& p, Stream stream) {
  using namespace sampling;
  with_logit_type(p.logits.type, [&](auto type) {
    launch_rows(sample_rows<type(), kRoomyThreads>, sample_rows<type(), kCrowdedThreads>, p, stream);
  });
}

}  // namespace gatherops
