// Sums of integers, and minima and maxima of integers and floats. None of them depends on the order of its
// terms. A codec turns elements into unsigned words, on which every one is a wrapping sum or a maximum, and
// zero is neutral. So kernels are compiled only for these two operations and for words of 4 and 8 bytes.
#pragma once

#include "base/keys.h"

namespace gatherops {

enum class Reduction { kSum, kMin, kMax };

struct WordSum {
  template <class Word>
  GATHEROPS_HD Word operator()(Word a, Word b) const {
    return a + b;
  }
};

struct WordMax {
  template <class Word>
  GATHEROPS_HD Word operator()(Word a, Word b) const {
    return a > b ? a : b;
  }
};

// Among floats, -0 lies below +0, and a NaN wins over everything, in a minimum as well.
template <class Word>
class ReductionCodec {
 public:
  // For elements that are words already.
  ReductionCodec() = default;

  // A result that is NaN has the bits that a GPU's minimum and maximum give, or else those of the usual NaN.
  ReductionCodec(Reduction reduction, KeyType type, bool has_usual_nan = false) : infinity_(type.infinity) {
    const Word top_bit = Word{1} << (8 * type.bytes - 1);
    sign_ = type.is_signed ? top_bit : 0;
    if (infinity_) {
      flip_ = reduction == Reduction::kMin ? sign_ : 0;
      nan_ = has_usual_nan || type.bytes == 8 ? infinity_ | infinity_ >> 1 : sign_ - 1;
    } else {
      flip_ = reduction == Reduction::kMin ? sign_ ^ (2 * top_bit - 1) : sign_;
      bias_ = reduction == Reduction::kSum ? sign_ : 0;  // which makes `encode` extend the sign
    }
  }

  // `bits` are those of an element, extended with zeros.
  GATHEROPS_HD Word encode(Word bits) const {
    bits ^= flip_;
    if (!infinity_) return bits - bias_;
    const Word magnitude = bits & ~sign_;
    return magnitude > infinity_ ? ~Word{0}
           : bits & sign_        ? infinity_ - magnitude
                                 : infinity_ + 1 + magnitude;
  }

  // A sum is right in all bits of the word, so it may be stored in a wider type than its terms have.
  GATHEROPS_HD Word decode(Word word) const {
    if (!infinity_) return word ^ flip_ ^ bias_;
    if (word == ~Word{0}) return nan_;
    return (word > infinity_ ? word - infinity_ - 1 : (infinity_ - word) | sign_) ^ flip_;
  }

  // Calls `f` with this codec in one branch for floats and one for integers, so that no element needs a test.
  template <class F>
  GATHEROPS_HD void specialised(F f) const {
    if (infinity_) return f(*this);
    ReductionCodec integers = *this;
    integers.infinity_ = 0;
    f(integers);
  }

 private:
  Word infinity_ = 0, sign_ = 0, flip_ = 0, bias_ = 0, nan_ = 0;
};

constexpr int word_bytes(int element_bytes) { return element_bytes == 8 ? 8 : 4; }

// Calls f(word, combine) with a zero of the word that holds results of `bytes`, and the operation on it.
template <class F>
void with_reduction(Reduction reduction, int bytes, F f) {
  with_wide_word(word_bytes(bytes),
                 [&](auto word) { reduction == Reduction::kSum ? f(word, WordSum{}) : f(word, WordMax{}); });
}

}  // namespace gatherops
