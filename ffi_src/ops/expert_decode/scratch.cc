// The formula stands apart from its handler, because Python asks the CPU's module for all formulas.
#include "base/registry.h"
#include "ops/expert_decode/problem.h"

namespace gatherops {
namespace {

const ScratchFormula kScratch(
    "expert_decode", +[](int64_t tokens, int64_t k, int64_t width, int64_t hidden) {
      return ScratchSize::exactly(
          Workspace::measure([&](Workspace& w) { DecodeScratch(w, tokens, k, width, hidden); }));
    });

}  // namespace
}  // namespace gatherops
