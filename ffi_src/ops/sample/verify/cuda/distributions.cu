// The first kernel of verify runs the sampler on all rows of both models side by side, with the memory
// traffic of a draw from each. It keeps a `Distribution` of every row. If the models' logits differ in type,
// each model takes a launch.
#include "ops/sample/cuda/launch.cuh"
#include "ops/sample/verify/cuda/kernels.h"

namespace gatherops::sampling {
namespace {

struct Rows {
  Verify p;
  VerifyScratch scratch;
  uint32_t first;  // the distribution that the first team finds
};

struct Task {
  int32_t draft;
  bool draws;
};

template <FloatType kType>
__global__ void __launch_bounds__(kRoomyThreads, 1)
    distribution_rows(const __grid_constant__ Rows rows, Layout layout, std::byte* summaries) {
  const Verify& p = rows.p;
  const auto result = [&]() -> Distribution& {
    return rows.scratch.distributions[rows.first + Cluster::index()];
  };
  const bool writes = threadIdx.x == 0 && Cluster::block() == kLeader;
  {
    const uint32_t index = rows.first + Cluster::index(), target_rows = p.requests * (p.length + 1);
    const bool is_target = index < target_rows;
    const uint32_t row = is_target ? index : index - target_rows, steps = p.length + is_target;
    const uint32_t request = row / steps, step = row % steps;
    const Options options(p, request, load_option(p.random_bits, request * (p.length + 1)));
    const int32_t draft = p.draft(request, step);
    if (is_target && step == 0 && writes) rows.scratch.arrivals[request] = 0;

    // Requests with fewer drafts than G are padded, and nothing depends on their later rows.
    if (is_target ? step > 0 && p.draft(request, step - 1) < 0 : draft < 0) {
      if (writes) result() = {};
      return;
    }
    if (threadIdx.x == 0) shared<Task>() = {draft, is_target};
    begin_row<kType>({is_target ? p.target : p.drafter, row}, options, /*draws=*/true, layout, summaries);
  }
  if (Cluster::block() != kLeader) {
    while (join_pass<kType>()) continue;
    return;
  }
  Row<kType>& row = shared<Row<kType>>();
  const Kept<kType> kept(row, shared<Request>());
  Cluster::arrive();  // dismisses the team
  Distribution found;
  if (!kept.is_void()) {
    const auto [draft, draws] = shared<Task>();
    const float logit = row.logits[max(draft, 0)];
    found = {kept.cut(), row.weights, 1 / kept.total()};
    if (draws) found.token = kept.draw(shared<Uniform>().u).position;
    if (draft >= 0) found.of_draft = found(logit, draft);
  }
  if (writes) result() = found;
  Cluster::wait();
}

}  // namespace

void find_distributions(const Verify& p, const VerifyScratch& scratch, Workspace summaries, Stream stream) {
  const int64_t target_rows = p.requests * (p.length + 1);
  const int64_t drafter_rows = p.has_drafter() ? p.requests * p.length : 0;
  const auto find = [&](const Logits& logits, int64_t first, int64_t count) {
    with_logit_type(logits.type, [&](auto type) {
      const Rows rows{p, scratch, static_cast<uint32_t>(first)};
      launch_rows(distribution_rows<type()>, rows, count, logits, summaries, stream);
    });
  };
  if (drafter_rows == 0 || p.drafter.type == p.target.type)
    return find(p.target, 0, target_rows + drafter_rows);
  find(p.target, 0, target_rows);
  find(p.drafter, target_rows, drafter_rows);
}

}  // namespace gatherops::sampling
