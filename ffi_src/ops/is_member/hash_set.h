// A set of keys with open addressing and linear probing. At least half of its slots stay empty, so every
// search ends.
#pragma once

#include "base/key_word.h"
#include "base/keys.h"

namespace gatherops::membership {

template <class Key>
struct HashSet {
  using W = KeyWord<Key>;
  static constexpr W kEmpty = ~W{0};

  // All are kEmpty at first. The one behind the last says whether the key kEmpty itself is a member.
  W* slots;
  uint32_t size;
  KeyCodec<Key> codec;

  // Two rounds of mixing, because members are often evenly spaced, which one product can map to few slots.
  GATHEROPS_HD uint32_t home(W key) const {
    uint32_t hash = sizeof(W) == 8 ? key * 0x9e3779b97f4a7c15 >> 32 : key * 0x9e3779b9;
    hash = (hash ^ hash >> 15) * 0x85ebca6b;
    return uint64_t{hash} * size >> 32;
  }

  GATHEROPS_HD uint32_t after(uint32_t slot) const { return slot + 1 == size ? 0 : slot + 1; }

  // `claim(slot, old, key)` writes `key` if the slot holds `old`, and returns what the slot held.
  template <class Claim>
  GATHEROPS_HD void insert(Key bits, Claim claim) const {
    const W key = codec.encode(bits);
    if (codec.is_shared(key) && key != codec.encode(0)) return;  // a NaN
    if (key == kEmpty) return void(claim(slots + size, kEmpty, 0));
    for (uint32_t slot = home(key);; slot = after(slot)) {
      const W held = claim(slots + slot, kEmpty, key);
      if (held == kEmpty || held == key) return;
    }
  }

  // `held` is what the key's home holds, which a caller can load for several keys at a time.
  GATHEROPS_HD bool contains(W key, W held) const {
    if (key == kEmpty) return slots[size] != kEmpty;
    for (uint32_t slot = home(key); (held != key) & (held != kEmpty);) held = slots[slot = after(slot)];
    return held == key;
  }
};

}  // namespace gatherops::membership
