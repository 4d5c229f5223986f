// The two kernels of the grouped matmul.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "ops/ragged_dot/plan.h"

namespace gatherops::ragged {

// Whether the GPU is a Hopper, and its copy engine can address the arrays.
bool suits_hopper(const RaggedDot&);
void multiply_on_hopper(const RaggedDot&, Stream);

// Calls `f` with a zero of the element type, and the product as a constant.
template <class F>
void with_instance(const RaggedDot& p, F f) {
  const auto with_product = [&](auto zero) {
    using enum Product;
    if (p.product == kPlain) return f(zero, std::integral_constant<Product, kPlain>{});
    if (p.product == kTransposed) return f(zero, std::integral_constant<Product, kTransposed>{});
    f(zero, std::integral_constant<Product, kOuter>{});
  };
  p.type == FloatType::kF16 ? with_product(__half{}) : with_product(__nv_bfloat16{});
}

}  // namespace gatherops::ragged
