// reorder of narrow rows on the CPU, where planning each entry's moves apart takes longer than making them.
//
// The moves of a run of neighbouring sources are worked out once, and then made in each slice of each plane,
// through a buffer that stays in the L1 cache.
#include "ops/reorder/cpu/narrow.h"

#include <array>
#include <bit>
#include <cstring>
#include <span>

#include "base/cpu/buffer.h"
#include "base/cpu/thread_pool.h"

namespace gatherops {
namespace {

constexpr int64_t kRunBytes = 16 << 10;

// Copies at least one byte. A few take two words that may overlap, instead of a call.
[[gnu::always_inline]] inline void copy_few(std::byte* to, const std::byte* from, int64_t bytes) {
  const auto both_ends = [=](auto word) {
    std::memcpy(to, from, sizeof(word));
    std::memcpy(to + bytes - sizeof(word), from + bytes - sizeof(word), sizeof(word));
  };
  if (bytes > 32) return void(std::memcpy(to, from, bytes));
  if (bytes >= 16) return both_ends(std::array<uint64_t, 2>{});
  if (bytes >= 8) return both_ends(uint64_t{});
  if (bytes >= 4) return both_ends(uint32_t{});
  if (bytes >= 2) return both_ends(uint16_t{});
  *to = *from;
}

// Calls `f` with the width, which is a constant if it is that of a word.
template <class F>
void with_width(int64_t bytes, F f) {
  bytes <= 16 && std::has_single_bit<uint64_t>(bytes) ? with_items<1, 2, 4, 8, 16>(bytes, f) : f(bytes);
}

// Calls f(address, slice) for the slices of a leaf from `begin` up to `end`, which count through all its
// planes, if they lie in the region.
template <class F>
void for_slices(const Reorder& p, Region region, std::byte* leaf, int64_t begin, int64_t end, F f) {
  for_row_parts(begin, end, p.slices, [&](int64_t outer, int64_t first, int64_t last) {
    for (int64_t i = std::max(first, region.first_slice); i < std::min(last, region.last_slice); ++i) {
      f(leaf + outer * p.outer_stride() + i * p.slice_stride(), i);
    }
  });
}

// Lists the beams that move. All that they copy is saved, and then written.
class NarrowRows {
 public:
  static int64_t sources_of(const Reorder& p) {
    return std::clamp<int64_t>(kRunBytes / (p.beams * (p.slice_bytes + sizeof(Copy))), 1, p.sources);
  }

  explicit NarrowRows(const Reorder& p)
      : p_(p), copies_(sources_of(p) * p.beams), saved_(sources_of(p) * p.beams * p.slice_bytes) {}

  void list(int64_t example, int64_t first_source) {
    const Reorder::Example moves = p_.example(example);
    const int64_t stride = p_.beam_stride(),
                  last_source = std::min(first_source + sources_of(p_), p_.sources);
    int32_t start = p_.positions, stop = 0;
    Copy* next = copies_.data();
    for (int64_t source = first_source, at = p_.first_beam(example, source); source < last_source; ++source) {
      for (int32_t beam = 0; beam < moves.beams; ++beam, at += stride) {
        const Move move = moves.move(source, beam);
        *next = {at + (move.is_empty() ? 0 : move.parent - beam) * stride, at, move.start, move.stop};
        next += !move.is_empty();
        start = std::min(start, move.start);
        stop = std::max(stop, move.stop);
      }
    }
    count_ = next - copies_.data();
    all_ = p_.region(start, stop);
  }

  void run(std::byte* leaf, int64_t begin, int64_t end) const {
    const int64_t size = p_.position_size;
    if (!p_.time_leads) {
      return for_slices(p_, all_, leaf, begin, end, [&](std::byte* x, int64_t) {
        move(x, [=](const Copy& c) {
          return Bytes{c.from + c.start * size, c.to + c.start * size, (c.stop - c.start) * size};
        });
      });
    }
    with_width(p_.slice_bytes, [&](auto bytes) {
      for_slices(p_, all_, leaf, begin, end, [&](std::byte* x, int64_t slice) {
        // A beam whose range lacks this position copies itself, which is quicker than a branch.
        move(x, [=, position = slice / size](const Copy& c) {
          const bool changes = (c.start <= position) & (position < c.stop);
          return Bytes{changes ? c.from : c.to, c.to, bytes};
        });
      });
    });
  }

 private:
  struct Copy {
    int64_t from, to;  // offsets in a slice of a plane
    int32_t start, stop;
  };

  struct Bytes {
    int64_t from, to, count;
  };

  template <class BytesOf>
  [[gnu::always_inline]] void move(std::byte* x, BytesOf bytes_of) const {
    const std::span<const Copy> copies(copies_.data(), count_);
    for (std::byte* spare = saved_.data(); const Copy& copy : copies) {
      const Bytes bytes = bytes_of(copy);
      copy_few(std::exchange(spare, spare + bytes.count), x + bytes.from, bytes.count);
    }
    for (const std::byte* spare = saved_.data(); const Copy& copy : copies) {
      const Bytes bytes = bytes_of(copy);
      copy_few(x + bytes.to, std::exchange(spare, spare + bytes.count), bytes.count);
    }
  }

  const Reorder& p_;
  CpuBuffer<Copy> copies_;
  CpuBuffer<std::byte> saved_;
  int64_t count_ = 0;
  Region all_;
};

// Saves a slice of all beams as one block, from which each takes its parent's or its own. They share their
// cache lines, so skipping the beams that stay would save nothing.
class TinyRows {
 public:
  static int64_t sources_of(const Reorder& p) {
    return std::clamp<int64_t>(kRunBytes / (p.beams * (p.slice_bytes + sizeof(int32_t))), 1, p.sources);
  }

  explicit TinyRows(const Reorder& p)
      : p_(p), picks_(sources_of(p) * p.beams), saved_(sources_of(p) * p.beams * p.slice_bytes) {}

  void list(int64_t example, int64_t first_source) {
    const Reorder::Example moves = p_.example(example);
    const uint32_t beams = p_.beams, rows = std::min(sources_of(p_), p_.sources - first_source) * beams;
    const int32_t* const parents = moves.parents.data + first_source * beams;
    uint32_t* const picks = picks_.data();
    for (uint32_t row = 0, first = 0; row < rows; ++row, first = row - first == beams ? row : first) {
      picks[row] = uint32_t(parents[row]) < beams ? first + parents[row] : row;
    }
    rows_ = rows;
    first_beam_ = p_.first_beam(example, first_source);
    const int64_t start = clamp(moves.start.at(0, 0), 0, p_.positions);
    const int64_t stop = clamp(moves.stop.at(0, 0, p_.positions), 0, p_.positions);
    all_ = start < stop ? p_.region(start, stop) : Region{};
  }

  void run(std::byte* leaf, int64_t begin, int64_t end) const {
    const std::span<const uint32_t> picks(picks_.data(), rows_);
    with_width(p_.slice_bytes, [&](auto width) {
      for_slices(p_, all_, leaf + first_beam_, begin, end, [=, saved = saved_.data()](std::byte* x, int64_t) {
        const int64_t bytes = width;
        copy_few(saved, x, picks.size() * bytes);
        for (const uint32_t pick : picks) copy_few(std::exchange(x, x + bytes), saved + pick * bytes, bytes);
      });
    });
  }

 private:
  const Reorder& p_;
  CpuBuffer<uint32_t> picks_;
  CpuBuffer<std::byte> saved_;
  int64_t rows_ = 0, first_beam_ = 0;
  Region all_;
};

template <class Rows>
void move_runs(const Reorder& p, int64_t cost, const ThreadPool& pool) {
  const int64_t sources = Rows::sources_of(p), runs = ceil_div(p.sources, sources);
  const int64_t slices = p.outer * p.slices, of_run = p.leaves * slices;
  pool.for_ranges(p.examples * runs * of_run, ceil_div(sources * cost, of_run),
                  [&](int64_t begin, int64_t end) {
                    Rows rows(p);
                    for_row_parts(begin, end, of_run, [&](int64_t run, int64_t first, int64_t last) {
                      rows.list(run / runs, run % runs * sources);
                      for_row_parts(first, last, slices,
                                    [&](int64_t leaf, int64_t a, int64_t b) { rows.run(p.x[leaf], a, b); });
                    });
                  });
}

}  // namespace

void reorder_narrow(const Reorder& p, int64_t cost, const ThreadPool& pool) {
  move_runs<NarrowRows>(p, cost, pool);
}
void reorder_tiny(const Reorder& p, int64_t cost, const ThreadPool& pool) {
  move_runs<TinyRows>(p, cost, pool);
}

}  // namespace gatherops
