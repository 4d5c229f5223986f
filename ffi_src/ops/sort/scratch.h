// The tiles and the scratch of the CUDA sorts whose rows take several blocks. No GPU is asked.
#pragma once

#include "base/workspace.h"

namespace gatherops::sorting {

// A digit is one byte of a key.
constexpr int kDigitValues = 256;

// The part of a row that one block holds.
struct TileShape {
  static constexpr int kMinWarps = kDigitValues / 32;  // a thread for each digit value
  static constexpr int kMaxWarps = 16;
  static constexpr int kMaxThreads = 32 * kMaxWarps;
  static constexpr int kBlocksPerMultiprocessor = 2;  // so that one computes while the other waits
  static constexpr int kItemStep = 4;

  // The most items that fit the 64 registers of a thread.
  GATHEROPS_HD static constexpr int max_items(int key_bytes) { return key_bytes == 8 ? 12 : 20; }

  int warps;
  int items;  // keys per thread, a multiple of kItemStep

  GATHEROPS_HD constexpr int threads() const { return 32 * warps; }
  GATHEROPS_HD constexpr int size() const { return threads() * items; }
  GATHEROPS_HD int slots() const { return size() + size() / 32; }  // in shared memory, with gaps

  int shared_bytes(int key_bytes, bool with_indices) const {
    return warps * kDigitValues * 4 + slots() * ((key_bytes == 8 ? 8 : 4) + (with_indices ? 4 : 0));
  }
};

// Rows up to this length fit one block, and need no scratch.
constexpr int kMaxRowWithoutScratch = 8704;

// The largest tile that fits the shared memory of every GPU from sm_80 on. Smaller tiles take more scratch.
constexpr TileShape portable_tile(int key_bytes) { return {TileShape::kMaxWarps, key_bytes == 8 ? 12 : 16}; }

// The tile for the 64 KB of sm_75, which only the preferred scratch allows for.
constexpr TileShape compact_tile(int key_bytes, bool with_indices) {
  return {key_bytes == 8 || with_indices ? 11 : TileShape::kMaxWarps, portable_tile(key_bytes).items};
}

// The smallest tile worth using. In short rows its status words would exceed a tenth of the spare copy.
constexpr TileShape smallest_tile(int64_t n, int key_bytes) {
  constexpr int kMinRowForSmallTiles = 32768;
  return n >= kMinRowForSmallTiles ? TileShape{TileShape::kMaxWarps, 8} : portable_tile(key_bytes);
}

// Onesweep keeps a header for each row: these words, and then a histogram for each digit place.
constexpr int kControlWords = 12;
constexpr int header_words(int key_bytes) { return kControlWords + key_bytes * kDigitValues; }

// Room for the results, or for a second copy of them. What is not wanted is null.
struct RowArrays {
  void* values;
  int32_t* indices;
};

struct Arrays {
  RowArrays spare;  // has values even if the results have none
  uint32_t* headers;
  // The status words of the look-back, [row, tile but the last, digit value]. Passes use the two sets in
  // turn. The first set lies right behind the headers.
  uint32_t* status[2];
};

struct Plan {
  int64_t rows, n;
  int key_bytes;
  bool with_indices, interleaved;
  TileShape tile;

  int64_t status_words() const { return rows * (ceil_div(n, tile.size()) - 1) * kDigitValues; }

  Arrays carve(Workspace scratch) const {
    Arrays arrays{};
    if (n <= kMaxRowWithoutScratch) return arrays;
    // Bytes take one pass, so they need a spare copy only to be interleaved.
    if (key_bytes > 1 || interleaved) {
      arrays.spare.values = scratch.take<std::byte>(rows * n * key_bytes);
      if (with_indices) arrays.spare.indices = scratch.take<int32_t>(rows * n);
    }
    arrays.headers = scratch.take<uint32_t>(rows * header_words(key_bytes));
    arrays.status[0] = scratch.take<uint32_t>(status_words());
    if (key_bytes > 1) arrays.status[1] = scratch.take<uint32_t>(status_words());
    return arrays;
  }

  int64_t bytes() const {
    return Workspace::measure([&](Workspace& scratch) { carve(scratch); });
  }
};

inline ScratchSize scratch_size(int64_t n, int key_bytes, bool with_indices, bool interleaved) {
  const auto bytes = [&](TileShape tile) {
    return Plan{1, n, key_bytes, with_indices, interleaved, tile}.bytes();
  };
  // In shorter rows of 8-byte keys, the compact tile's status words would exceed a tenth of the spare copy.
  constexpr int kMinCompactRow = 10240;
  const int64_t compact = n >= kMinCompactRow ? bytes(compact_tile(key_bytes, with_indices)) : 0;
  return {bytes(portable_tile(key_bytes)), std::max(bytes(smallest_tile(n, key_bytes)), compact)};
}

}  // namespace gatherops::sorting
