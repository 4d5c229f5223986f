// The formula stands apart from its handler, because Python asks the CPU's module for all formulas.
#include "base/registry.h"
#include "ops/ragged_dot/problem.h"

namespace gatherops {
namespace {

const ScratchFormula kScratch("ragged_dot", RaggedDot::scratch_size);

}  // namespace
}  // namespace gatherops
