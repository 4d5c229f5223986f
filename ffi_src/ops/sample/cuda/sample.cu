// Sampling by selection and an inverse-transform draw, in one kernel. A block takes a row, or a cluster does
// where there are too few rows to fill the GPU. Each row finds its own way by its options.
//
// kept.cuh lists the steps. The first pass over the row is the only one if there are no filters, or if they
// keep up to a few thousand tokens, whose chunks alone are read again. Otherwise there is one more as a rule,
// from L2 where that holds the rows. The draw scans the tiles' weights and then one tile. Filtered logits
// take one write, and one more read if many stay.
#include "ops/sample/cuda/launch.cuh"
#include "ops/sample/problem.h"

namespace gatherops {
namespace sampling {
namespace {

template <FloatType kType, int kProcessorThreads>
__global__ void __launch_bounds__(kProcessorThreads, 1)
    sample_rows(const __grid_constant__ Sample p, Layout layout, std::byte* scratch) {
  const uint32_t row = Cluster::index();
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
    const Draw draw = kept.is_void() ? Draw{~0u, kNaN} : kept.draw(shared<Uniform>().u);
    if (threadIdx.x == 0) p.tokens[index] = draw.position, p.log_probs[index] = draw.log_prob;
  }
  Cluster::wait();
}

}  // namespace
}  // namespace sampling

void run(const Sample& p, Stream stream) {
  using namespace sampling;
  with_logit_type(p.logits.type, [&](auto type) {
    launch_rows(sample_rows<type(), kRoomyThreads>, sample_rows<type(), kCrowdedThreads>, p, p.rows, p.logits,
                p.scratch, stream);
  });
}

}  // namespace gatherops
