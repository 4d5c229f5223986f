// A 2-byte key and its index in 32 bits, although an index may need 19.
//
// Until the first pass has ordered a tile, the index counts within the tile, and 16 bits hold it. Then it
// counts within the row, and takes its further bits from the top of the key's low digit. That pass leaves
// each block a stretch of the low digits, and as a rule the bits that remain tell those apart.
#pragma once

#include <algorithm>
#include <bit>

#include "base/portable.h"

namespace gatherops::sorting {

class PackedWord {
 public:
  // The bytes that hold the key's digits. The low one is whole only `in_tile`.
  static constexpr int kLowPlace = 2, kHighPlace = 3;

  PackedWord() = default;  // for words `in_tile`

  // Indices lie below `slots`, which is at most 2^24.
  explicit PackedWord(uint32_t slots)
      : spare_bits_(std::max(int(std::bit_width(slots - 1)) - 16, 0)),
        index_mask_((0x10000u << spare_bits_) - 1),
        low_mask_(0xff >> spare_bits_) {}

  GATHEROPS_HD static uint32_t in_tile(uint16_t key, uint32_t position) {
    return uint32_t{key} << 16 | position;
  }

  GATHEROPS_HD uint32_t in_row(uint32_t word, uint32_t tile_start) const {
    return (word & 0xff00ffff) + ((word & low_mask_ << 16) << spare_bits_) + tile_start;
  }

  // These three are for words whose low digits lie from `least_low` to `most_low`.
  GATHEROPS_HD uint32_t index(uint32_t word) const { return word & index_mask_; }
  GATHEROPS_HD bool tells_apart(uint32_t least_low, uint32_t most_low) const {
    return most_low - least_low <= low_mask_;
  }
  GATHEROPS_HD uint16_t key(uint32_t word, uint32_t least_low) const {
    return (word >> 16 & 0xff00) + least_low + (((word >> 16 >> spare_bits_) - least_low) & low_mask_);
  }

 private:
  int spare_bits_ = 0;  // that the index takes from the low digit
  uint32_t index_mask_ = 0xffff, low_mask_ = 0xff;
};

}  // namespace gatherops::sorting
