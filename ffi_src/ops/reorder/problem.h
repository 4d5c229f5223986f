// reorder: each beam takes its parent's state, in place.
#pragma once

#include "base/batch_map.h"

namespace gatherops {

// An int32 for each beam. A stride is zero where sources or beams share a value.
struct PerBeam {
  const int32_t* data = nullptr;  // null if the operand was left out
  BatchMap map;                   // from the examples of vmap
  int64_t example_stride = 0, source_stride = 0, beam_stride = 0;

  // The values of one example.
  struct Example {
    const int32_t* data;
    int64_t source_stride, beam_stride;

    GATHEROPS_HD int32_t at(int64_t source, int64_t beam, int32_t absent = 0) const {
      return data ? data[source * source_stride + beam * beam_stride] : absent;
    }
  };

  GATHEROPS_HD Example example(int64_t index) const {
    return {data ? data + map(index) * example_stride : nullptr, source_stride, beam_stride};
  }
};

// A beam takes the positions from `start` up to `stop` of `parent`. A beam that stays has none.
struct Move {
  int32_t parent, start, stop;

  GATHEROPS_HD bool is_empty() const { return start >= stop; }
};

// Some of a beam's slices, and the same range of bytes in each.
struct Region {
  int64_t first_slice, last_slice, first_byte, last_byte;
};

// Each leaf is [examples, outer, sources, beams, slices, slice_bytes], and each slice is divided into the
// positions. If `time_leads`, it is [examples, outer, slices, sources, beams, slice_bytes], and the slices
// are divided among the positions. An entry of the batch is the beams of one example and source. They move in
// the same way in every plane, which is one outer index of one leaf.
struct Reorder {
  static constexpr int kMaxBeams = 1024;  // a block needs a thread for each
  static constexpr int kMaxLeaves = 64;   // a kernel gets their addresses as parameters

  int64_t examples, outer, sources;
  int32_t beams, positions;
  int64_t slices, slice_bytes;
  bool time_leads;
  int64_t position_size;  // in slices if `time_leads`, or else in bytes
  PerBeam parents, start, stop;
  int leaves;
  std::byte* x[kMaxLeaves];

  GATHEROPS_HD int64_t entries() const { return examples * sources; }
  GATHEROPS_HD int64_t planes() const { return leaves * outer; }

  GATHEROPS_HD int64_t outer_stride() const { return sources * beams * slices * slice_bytes; }
  GATHEROPS_HD int64_t beam_stride() const { return time_leads ? slice_bytes : slices * slice_bytes; }
  GATHEROPS_HD int64_t slice_stride() const {
    return time_leads ? sources * beams * slice_bytes : slice_bytes;
  }

  GATHEROPS_HD std::byte* plane(int64_t index) const {
    return outer == 1 ? x[index] : x[index / outer] + index % outer * outer_stride();
  }

  // The offset of an entry in each plane.
  GATHEROPS_HD int64_t first_beam(int64_t example, int64_t source) const {
    return example * outer * outer_stride() + source * beams * beam_stride();
  }

  // The moves of one example.
  struct Example {
    int32_t beams, positions;
    PerBeam::Example parents, start, stop;

    GATHEROPS_HD Move move(int64_t source, int32_t beam) const {
      const int32_t parent = parents.at(source, beam);
      const int32_t first = start.at(source, beam), last = stop.at(source, beam, positions);
      const bool stays = (parent == beam) | (parent < 0) | (parent >= beams);
      return {parent, first < 0 ? 0 : first, stays ? 0 : last > positions ? positions : last};
    }
  };

  GATHEROPS_HD Example example(int64_t index) const {
    return {beams, positions, parents.example(index), start.example(index), stop.example(index)};
  }

  GATHEROPS_HD Move move(int64_t index, int64_t source, int32_t beam) const {
    return example(index).move(source, beam);
  }

  GATHEROPS_HD Region region(int32_t first_position, int32_t last_position) const {
    const int64_t first = first_position * position_size, last = last_position * position_size;
    return time_leads ? Region{first, last, 0, slice_bytes} : Region{0, slices, first, last};
  }
};

void run(const Reorder&, const ThreadPool&);
void run(const Reorder&, Stream);

}  // namespace gatherops
