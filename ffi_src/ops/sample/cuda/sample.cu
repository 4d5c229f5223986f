// Sampling by selection and an inverse-transform draw, in one kernel. A block takes a row, or a cluster does
// where there are too few rows to fill the GPU. Each row finds its own way by its options.
//
// kept.cuh lists the steps. The first pass over the row is the only one if there are no filters, or if they
// keep up to a few thousand tokens, whose chunks alone are read again. Otherwise there is one more as a rule,
// from L2 where that holds the rows. The draw scans the tiles' weights and then one tile. Filtered logits
// take one write, and one more read if many stay.
#include "ops/sample/cuda/launch.cuh"
#include "ops/sample/cuda/short_rows.h"

namespace gatherops {
namespace sampling {
namespace {

// `shares` teams take the same distinct row, and divide the draws of its copies.
struct SharedSample : Sample {
  Divisor<uint32_t> shares;

  __device__ uint32_t distinct() const { return shares.quotient(Cluster::index()); }
  __device__ uint32_t first_copy() const { return shares.remainder(Cluster::index()); }
};

template <FloatType kType>
__device__ __forceinline__ void draw_copies(const SharedSample& p, const Kept<kType>& kept) {
  uint64_t u = shared<Uniform>().u;
#pragma unroll 1
  for (int64_t copy = p.first_copy(), next; copy < p.sharing.copies(); copy = next) {
    next = copy + p.shares.value();
    const uint32_t next_bits =
        next < p.sharing.copies() ? load_option(p.random_bits, p.sharing.row(p.distinct(), next)) : 0;
    const Draw draw = kept.is_void() ? Draw{~0u, kNaN} : kept.draw(u, /*is_first=*/copy < p.shares.value());
    const int64_t row = p.sharing.row(p.distinct(), copy);
    if (threadIdx.x == 0) p.tokens[row] = draw.position, p.log_probs[row] = draw.log_prob;
    u = uint64_t{next_bits} << 32 | 1u << 31;
  }
}

template <FloatType kType>
__global__ void __launch_bounds__(kRoomyThreads, 1)
    sample_rows(const __grid_constant__ SharedSample p, Layout layout, std::byte* scratch) {
  const int64_t row = p.sharing.row(p.distinct(), p.first_copy());
  const Options options(p, row, p.filtered ? 0 : load_option(p.random_bits, row));
  begin_row<kType>({p.logits, row}, options, /*draws=*/!p.filtered, layout, scratch);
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
    draw_copies(p, kept);
  }
  Cluster::wait();
}

}  // namespace
}  // namespace sampling

void run(const Sample& problem, Stream stream) {
  using namespace sampling;
  SharedSample p{problem};
  if (!take_path("sample.shared_rows", p.sharing.copies() > 1)) p.sharing = {};
  if (take_path("sample.short_rows", suits_team(p.logits.n, bytes_of(p.logits.type))))
    return run_short_rows(p, stream);
  p.shares = Divisor<uint32_t>(blocks_for_copies(p.rows, p.sharing.copies(), multiprocessors()));
  const int64_t teams = p.rows / p.sharing.copies() * p.shares.value();
  with_logit_type(p.logits.type, [&](auto type) {
    launch_rows(sample_rows<type()>, p, teams, p.logits, p.scratch, stream);
  });
}

}  // namespace gatherops
