// The formula stands apart from its handler, because Python asks the CPU's module for all formulas.
#include "base/registry.h"
#include "ops/gathered_sum/plan.h"

namespace gatherops {
namespace {

const ScratchFormula kScratch("gathered_sum", gathered::scratch_size);

}  // namespace
}  // namespace gatherops
