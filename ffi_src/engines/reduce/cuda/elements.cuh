// Moves elements, whose width is known only at launch, between memory and the words in a thread's registers.
#pragma once

#include "engines/copy/cuda/words.cuh"

namespace gatherops::reduce {

// Calls `f` with a zero of the unsigned type that is `bytes` wide, and no wider than Word. A caller puts all
// its loads inside `f`, so that they are under way together.
template <class Word, class F>
__device__ __forceinline__ void with_element(int bytes, F f) {
  if (bytes == sizeof(Word)) return f(Word{});
  if (bytes == 1) return f(uint8_t{});
  if constexpr (sizeof(Word) == 8) {
    if (bytes == 4) return f(uint32_t{});
  }
  f(uint16_t{});
}

template <int kCount, class F>
__device__ __forceinline__ void unrolled(F f) {
#pragma unroll
  for (int i = 0; i < kCount; ++i) f(i);
}

constexpr int kQuad = 4;                   // neighbouring elements that one thread holds
constexpr int kWarpQuads = kWarp * kQuad;  // the elements of a quad in each lane

template <class Element>
struct alignas(std::min<int>(kQuad * sizeof(Element), kVectorBytes)) Quad {
  Element at[kQuad];

  // The compiler would split an assignment, to share its last part with the code for single elements.
  __device__ __forceinline__ void store(Quad* to) const {
    using Piece = WordOf<alignof(Quad)>;
    Piece pieces[sizeof(Quad) / sizeof(Piece)];
    memcpy(pieces, at, sizeof at);
    unrolled<sizeof(Quad) / sizeof(Piece)>(
        [&](int i) { __stwb(reinterpret_cast<Piece*>(to) + i, pieces[i]); });
  }
};

// Which elements of a tile a thread holds. Each warp takes kQuads * kWarpQuads neighbouring places, and its
// lanes take turns with a quad each. Only the places from `begin` up to `end` exist. With kBackward, place j
// is the element j before the one that the pointer names.
template <int kQuads>
struct QuadPlaces {
  static constexpr int kWarpSpan = kQuads * kWarpQuads;

  int begin, end;

  __device__ static int of(int quad, int i = 0) {
    return threadIdx.x / kWarp * kWarpSpan + lane_index() * kQuad + quad * kWarpQuads + i;
  }

  __device__ bool has(int quad, int i) const { return of(quad, i) >= begin && of(quad, i) < end; }
  __device__ bool has_all() const { return of(0) >= begin && of(kQuads - 1, kQuad) <= end; }

  // Places that don't exist get zero.
  template <bool kBackward = false, class Element, class Word>
  __device__ __forceinline__ void load(const Element* from, Word (&words)[kQuads][kQuad]) const {
    if (are_vectors<kBackward>(from)) {
      Quad<Element> quads[kQuads];
      unrolled<kQuads>([&](int q) { quads[q] = *quad_at<kBackward, const Quad<Element>>(from, q); });
      each([&](int q, int i) { words[q][i] = quads[q].at[kBackward ? kQuad - 1 - i : i]; });
    } else {
      each([&](int q, int i) { words[q][i] = has(q, i) ? from[kBackward ? -of(q, i) : of(q, i)] : 0; });
    }
  }

  template <bool kBackward = false, class Element, class Word>
  __device__ __forceinline__ void store(Element* to, const Word (&words)[kQuads][kQuad]) const {
    if (are_vectors<kBackward>(to)) {
      unrolled<kQuads>([&](int q) {
        Quad<Element> quad;
        unrolled<kQuad>([&](int i) { quad.at[kBackward ? kQuad - 1 - i : i] = words[q][i]; });
        quad.store(quad_at<kBackward, Quad<Element>>(to, q));
      });
    } else {
      each([&](int q, int i) {
        if (has(q, i)) to[kBackward ? -of(q, i) : of(q, i)] = words[q][i];
      });
    }
  }

  // Calls f(quad, i) for each of the thread's places.
  template <class F>
  __device__ __forceinline__ static void each(F f) {
    unrolled<kQuads>([&](int q) { unrolled<kQuad>([&](int i) { f(q, i); }); });
  }

 private:
  template <bool kBackward, class Result, class Element>
  __device__ static Result* quad_at(Element* first, int quad) {
    return reinterpret_cast<Result*>(first + (kBackward ? -of(quad, kQuad - 1) : of(quad)));
  }

  template <bool kBackward, class Element>
  __device__ bool are_vectors(const Element* first) const {
    return has_all() && address_of(first + kBackward) % alignof(Quad<Element>) == 0;
  }
};

}  // namespace gatherops::reduce
