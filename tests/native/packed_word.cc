// A packed word gives back its index, and its key wherever the stretch of low digits is said to be short
// enough.
#include "ops/sort/cuda/packed_word.h"

#include <cassert>
#include <random>

using gatherops::sorting::PackedWord;

int main() {
  std::mt19937 random;
  for (uint32_t tile : {1024, 4096, 8192, 8320, 16384, 19200, 20480}) {
    for (uint32_t blocks = 2; blocks <= 16; blocks *= 2) {
      const PackedWord packing(blocks * tile);
      assert(packing.tells_apart(0, 256 / blocks));  // as evenly spread digits need
      for (int i = 0; i < 100'000; ++i) {
        const uint16_t key = random();
        const uint32_t index = i == 0 ? blocks * tile - 1 : random() % (blocks * tile), low = key & 0xff;
        const uint32_t first = PackedWord::in_tile(key, index % tile);
        assert(PackedWord().index(first) == index % tile && PackedWord().key(first, 0) == key);

        const uint32_t second = packing.in_row(first, index - index % tile), least = random() % (low + 1);
        assert(packing.index(second) == index && second >> 8 * PackedWord::kHighPlace == key >> 8);
        assert(packing.tells_apart(least, low) == (packing.key(second, least) == key));
      }
    }
  }
}
