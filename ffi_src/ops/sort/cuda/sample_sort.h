// The steps of a sample sort, for contiguous rows, and the shared memory that their blocks ask for.
#pragma once

#include "ops/sort/cuda/sample_plan.h"
#include "ops/sort/problem.h"

namespace gatherops::sorting {

constexpr int kMaxParts = 255;  // of a row; a label is a byte, and padding has one too
constexpr int kPartOversampling = 512;

void split_into_parts(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void find_splitters(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void partition_into_buckets(const Sort&, const SamplePlan&, const SampleArrays&, Stream);
void sort_each_bucket(const Sort&, const SamplePlan&, const SampleArrays&, Stream);

int tile_shared_bytes(const SamplePlan&);
int bucket_shared_bytes(const SamplePlan&);

}  // namespace gatherops::sorting
