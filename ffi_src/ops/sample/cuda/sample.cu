// Sampling by selection and an inverse-transform draw, in one kernel. A block takes a row, or a cluster does
// where there are too few rows to fill the GPU. Each row finds its own way by its options.
//
// The first pass finds the best logit of each chunk and the weight of each tile, and takes a sample. If there
// are no filters, or they keep up to a few thousand tokens, that is the only pass: search.cuh reads just the
// chunks that matter again. Otherwise it takes one more as a rule, from L2 where that holds the rows. The
// draw scans the tiles' weights and then one tile. Filtered logits take one write, and one more read if many
// stay.
#include "base/paths.h"
#include "ops/sample/cuda/search.cuh"
#include "ops/sample/problem.h"

namespace gatherops {
namespace sampling {
namespace {

// These leave a thread 96 registers. With fewer the search spills, and its every step waits for a reload.
constexpr int kMaxThreads = 640, kMinThreads = kScanThreads, kUsualWarps = 16;
// The threads of a processor at 64 registers each. They spill, but with many small blocks more of them run.
constexpr int kCrowdedThreads = 1024;
constexpr int kMaxBlocks = 16;  // of a cluster
// With fewer tiles in a row, or for each block, a cluster's barriers cost more than its blocks save.
constexpr int kMinClusterTiles = 96, kMinBlockTiles = 16;

// From the tiles' maxima.
template <FloatType kType>
__device__ __forceinline__ float row_max(const Row<kType>& row) {
  float max = -kInfinity;
#pragma unroll 1
  for (uint32_t tile = threadIdx.x; tile < row.layout.tiles; tile += blockDim.x) {
    max = max_or_nan(max, __uint_as_float(row.sums()[tile] >> 32));
  }
  return warp_max_or_nan(from_warps(warp_max_or_nan(max), -kInfinity));
}

// Makes the tiles' weights relative to the row's maximum, and returns this thread's share of their total.
template <FloatType kType>
__device__ __forceinline__ uint64_t rescale_sums(const Row<kType>& row, Weights weights) {
  uint64_t total = 0;
#pragma unroll 1
  for (uint32_t tile = threadIdx.x; tile < row.layout.tiles; tile += blockDim.x) {
    const uint64_t pair = row.sums()[tile];
    total += row.sums()[tile] =
        row.fixed(__uint_as_float(uint32_t(pair)) * weights(__uint_as_float(pair >> 32)));
  }
  return total;
}

// The first thread gets it.
struct Draw {
  uint32_t position;
  float logit;
  uint64_t total;  // the weight of all that is kept
};

// `u` is the random number times 2^64.
template <FloatType kType>
__device__ __forceinline__ Draw draw_from_tiles(const Row<kType>& row, Rank cut, uint64_t u) {
  const auto tile =
      block_crossing(row.sums(), row.layout.tiles, [&](uint64_t total) { return __umul64hi(total, u); });
  const uint32_t position =
      position_in_tile(row, tile.index, tile.excess, [&](float logit, uint32_t position) {
        return rank_of(logit, position) < cut ? row.fixed(row.weights(logit)) : 0;
      });
  return {position, row.logits[position], tile.total};
}

template <FloatType kType>
__device__ __forceinline__ Draw draw_from_list(const Row<kType>& row, uint32_t listed, Rank cut, uint64_t u) {
  if (warp_index() > 0) return {};
  const Reach reach = reach_in<kType>(by_position(), listed, row.key_of(cut), 0, u);
  const Key key = by_position()[reach.index];
  return {row.position_of(key), row.logit_of(key), reach.total};
}

// The kernel's arguments. What every launch reads lies together, since each line of them is a cache miss.
struct Arguments {
  enum Operand { kTemperature, kTopK, kTopP, kMinP, kRandomBits, kLogits, kOperands };

  const void* data[kOperands];
  uint32_t per_row = 0, mapped = 0;  // a bit for each operand; the others have one entry
  uint32_t n;
  Layout layout;
  std::byte* summaries;  // of all rows, or null if they lie in shared memory
  int32_t* tokens;
  float* log_probs;
  std::byte* filtered;
  BatchMap maps[kOperands];

  Arguments(const Sample& p, Layout layout, std::byte* summaries)
      : data{p.temperature.data, p.top_k.data, p.top_p.data, p.min_p.data, p.random_bits.data, p.logits.data},
        n(p.logits.n),
        layout(layout),
        summaries(summaries),
        tokens(p.tokens),
        log_probs(p.log_probs),
        filtered(p.filtered),
        maps{p.temperature.map, p.top_k.map, p.top_p.map, p.min_p.map, p.random_bits.map, p.logits.map} {
    for (int i = 0; i < kOperands; ++i) {
      if (entries_of(maps[i], p.rows) > 1) (maps[i].is_identity() ? per_row : mapped) |= 1 << i;
    }
  }

  __device__ uint32_t entry(Operand operand) const {
    if (mapped >> operand & 1) return map_shared_entry(maps[operand], Team::index());
    return per_row >> operand & 1 ? Team::index() : 0;
  }

  template <class T>
  __device__ T option(Operand operand) const {
    return __ldg(static_cast<const T*>(data[operand]) + entry(operand));
  }
};

// What a row asks for.
struct Request {
  Filters filters;
  uint32_t random_bits;
  bool selects, weighs;  // whether it needs a search, and the weight of every tile
};

// The first pass. It leaves the row and the request in shared memory, where they hold no registers.
template <FloatType kType>
__device__ __forceinline__ void begin_row(const Arguments& a) {
  using Bits = LogitBits<kType>;
  const bool draws = !a.filtered;
  const float temperature = a.option<float>(a.kTemperature), top_p = a.option<float>(a.kTopP);
  const float min_p = a.option<float>(a.kMinP);
  const int32_t top_k = a.option<int32_t>(a.kTopK);
  const uint32_t random_bits = draws ? a.option<uint32_t>(a.kRandomBits) : 0;
  Row<kType> row{{static_cast<const Bits*>(a.data[a.kLogits]) + int64_t{a.entry(a.kLogits)} * a.n, a.n},
                 a.layout};
  for (uint32_t i = 0; i < kTilesAhead; ++i) row.prefetch(Team::warp() + i * Team::warps());
  row.summaries = a.summaries
                      ? a.summaries + Team::index() * summary_bytes(a.layout.tiles, sizeof(Bits))
                      : Team::in_leader(reinterpret_cast<std::byte*>(list_memory<Key>() + a.layout.capacity));
  clear(shared_bins(), kBins);
  Team::wait_for_all_blocks();

  const Filters filters(temperature, top_k, top_p, min_p, a.n);
  row.weights.scale = filters.temperature.scale;
  const bool selects = filters.top_k || filters.has_top_p() || (draws && filters.has_min_p());
  const bool weighs = !filters.top_k && (filters.has_top_p() || (draws && !selects));
  if (threadIdx.x == 0) {
    shared<Row<kType>>() = row;
    shared<Request>() = {filters, random_bits, selects, weighs};
    shared<Pass>().kind = Pass::kNone;
  }
  summarise(row, weighs, selects);
  Team::sync();
}

template <FloatType kType, int kProcessorThreads>
__global__ void __launch_bounds__(kProcessorThreads, 1) sample_rows(const __grid_constant__ Arguments a) {
  begin_row<kType>(a);
  if (Team::block() > 0) {
    while (join_pass<kType>()) continue;
    return;
  }

  Row<kType>& row = shared<Row<kType>>();
  const Request& request = shared<Request>();
  const float max = row_max(row);
  if (threadIdx.x == 0) row.weights.max = max;
  const uint64_t share = request.weighs ? rescale_sums(row, {row.weights.scale, max}) : 0;
  __syncthreads();
  Search<kType> search(row);
  const bool searches = request.selects && !is_void(max);
  const Rank cut =
      searches       ? search.find_cut(request.filters, request.weighs ? row.floating(block_total(share)) : 0)
      : is_void(max) ? kNoCut
                     : request.filters.min_p_cut(max);
  const int64_t index = Team::index();
  if (a.filtered) {
    LogitBits<kType>* out = reinterpret_cast<LogitBits<kType>*>(a.filtered) + index * a.n;
    const bool scatters = searches && search.lists_all();
    lead_pass(row, {.kind = Pass::kWrite, .cut = scatters ? 0 : cut, .out = out});
    Team::dismiss();
    for_each_listed(scatters ? search.listed() : 0, [&, end = row.key_of(cut)](Key key) {
      // A key does not tell the zeros apart.
      if (key < end) out[row.position_of(key)] = row.logits.data[row.position_of(key)];
    });
    return Team::leave();
  }
  Team::dismiss();
  if (!is_void(row.weights.max)) {
    if (request.selects && !search.is_sorted()) {
      __syncthreads();
      search.for_each_kept(
          cut, [&](uint32_t tile, uint64_t weight) { atomic_add_wide(row.sums() + tile, weight); });
    }
    const uint64_t u = uint64_t{request.random_bits} << 32 | 1u << 31;
    const Draw draw =
        search.is_sorted() ? draw_from_list(row, search.listed(), cut, u) : draw_from_tiles(row, cut, u);
    if (threadIdx.x == 0) {
      a.tokens[index] = draw.position;
      a.log_probs[index] = row.weights.exponent(draw.logit) * kLn2 - logf(row.floating(draw.total));
    }
  } else if (threadIdx.x == 0) {
    a.tokens[index] = -1;
    a.log_probs[index] = kNaN;
  }
  Team::leave();
}

using Kernel = void (*)(Arguments);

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

  // Clusters take a processor for each block. Not all of those can form clusters of more than two.
  int blocks = layout.tiles >= kMinClusterTiles ? kMaxBlocks : 1;
  while (blocks > 1 && (p.rows * blocks > (blocks > 2 ? processors * 3 / 4 : processors) ||
                        layout.tiles < blocks * kMinBlockTiles)) {
    blocks /= 2;
  }
  if (blocks > kPortableCluster && blocks > max_cluster_blocks(kernel, kMaxThreads, shared_bytes))
    blocks = kPortableCluster;
  if (!take_path("sample.cluster", blocks > 1 && runs_in_clusters(kernel))) {
    note_path("sample.block");
    blocks = 1;
  }
  // Where there are rows enough, several blocks to a processor hide each other's barriers.
  const int64_t block_bytes =
      shared_bytes + static_bytes + device_attribute(cudaDevAttrReservedSharedMemoryPerBlock);
  const int64_t residents =
      std::min(ceil_div(p.rows, processors),
               device_attribute(cudaDevAttrMaxSharedMemoryPerMultiprocessor) / block_bytes);
  // Every warp slows the leader's search, so a block gets the most only for many tiles, or to have one for
  // each.
  constexpr int kMaxWarps = kMaxThreads / kWarp;
  const int64_t block_tiles = ceil_div(layout.tiles, blocks);
  const int64_t most = block_tiles > 4 * kUsualWarps || block_tiles <= kMaxWarps ? kMaxWarps : kUsualWarps;
  const int64_t warps = std::min<int64_t>(std::bit_ceil<uint64_t>(block_tiles), most);
  const auto share_of = [&](int processor_threads) -> int {
    const int64_t share = processor_threads / residents / kThreadStep * kThreadStep;
    return clamp(share, kMinThreads, std::max<int64_t>(warps * kWarp, kMinThreads));
  };
  // Spills pay only where blocks of the fewest threads leave work waiting for registers.
  const bool is_crowded =
      take_path("sample.crowded",
                share_of(kMaxThreads) == kMinThreads && residents * share_of(kCrowdedThreads) > kMaxThreads);
  const Grid grid{p.rows * blocks, share_of(is_crowded ? kCrowdedThreads : kMaxThreads), shared_bytes,
                  blocks};
  launch(is_crowded ? crowded_kernel : kernel, grid, stream,
         Arguments(p, layout, shares ? nullptr : scratch));
}

}  // namespace
}  // namespace sampling

void run(const Sample& p, Stream stream) {
  using namespace sampling;
  with_logit_type(p.logits.type, [&](auto type) {
    launch_rows(sample_rows<type(), kMaxThreads>, sample_rows<type(), kCrowdedThreads>, p, stream);
  });
}

}  // namespace gatherops
