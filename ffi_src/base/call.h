// One call as a handler sees it: row-major buffers, named attributes and a place to run.
// Every accessor checks what it hands out and throws std::invalid_argument, so that a call with the wrong
// buffers is an error and never reaches a kernel.
#pragma once

#include <array>
#include <functional>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

#include "base/elements.h"
#include "base/keys.h"
#include "base/picks.h"
#include "base/workspace.h"

namespace gatherops {

#ifdef GATHEROPS_CUDA
using Backend = Stream;
#else
using Backend = const ThreadPool&;
#endif

using Dims = std::vector<int64_t>;

int64_t product(const Dims& dims);
Dims join(std::initializer_list<Dims> parts);
void require(bool condition, const char* message);

enum class Kind { kBool, kSigned, kUnsigned, kFloat, kBFloat, kFloat8, kComplex };

struct ElementType {
  Kind kind;
  int bytes;

  bool operator==(const ElementType&) const = default;
};

constexpr ElementType kInt32{Kind::kSigned, 4};

struct Buffer {
  std::string name;
  ElementType type;
  Dims shape;
  std::byte* data;

  int64_t bytes() const { return product(shape) * type.bytes; }
  int64_t dim(int64_t axis) const;
  int64_t dim32(int64_t axis) const;  // one whose indices fit an int32
  Dims dims(int64_t from, int64_t to) const;
  Dims dims_from(int64_t from) const { return dims(from, shape.size()); }

  // The data, if the buffer has this type and shape.
  std::byte* expect(ElementType expected_type, const Dims& expected_shape) const;
  int32_t* expect_int32(const Dims& expected_shape) const;

  // The shape must be `batch`, in which any size may be 1 instead, and then `core`.
  BatchMap map(const Dims& batch, const Dims& core) const;
  Batched batched(const Dims& batch, const Dims& core) const { return {data, map(batch, core)}; }

  IntArray ints() const;
  KeyType key_type() const;
  FloatType float_type() const;
  int floats_per_element() const { return type.kind == Kind::kComplex ? 2 : 1; }
};

// Reads a call's attributes of one type by their names.
template <class T>
struct Attributes {
  std::function<std::optional<T>(const char*)> find;

  // For an attribute that the handler has had since its first release.
  T operator()(const char* name) const {
    if (const std::optional<T> value = find(name)) return *value;
    throw std::invalid_argument(std::string("the attribute ") + name + " is missing");
  }

  // For one that was added later. Older programs lack it, so `absent` must ask for what they got.
  T operator()(const char* name, T absent) const { return find(name).value_or(absent); }
};

struct Call {
  std::vector<Buffer> operands, results;
  Attributes<int64_t> attribute;
  Attributes<double> float_attribute;
  Backend backend;

  // Removes the optional operands and returns them. They follow the others in the order of their names, and
  // an attribute of each name says whether it is there. Without that attribute, it is not.
  template <class... Names>
  auto take_optional(Names... names) {
    const std::array listed{names...};
    std::array<std::optional<Buffer>, sizeof...(Names)> taken;
    for (size_t i = listed.size(); i-- > 0;) {
      if (!attribute(listed[i], 0)) continue;
      require(!operands.empty(), "an optional operand is missing");
      taken[i] = std::move(operands.back());
      operands.pop_back();
    }
    return taken;
  }

  // Scratch buffers follow the results, and are left out where none is needed.
  void expect_counts(size_t num_operands, size_t num_results, size_t num_scratch = 0) const;
  Workspace scratch(size_t result) const;

  // The `axis` attribute counts from the end of the dimensions that vmap added.
  int64_t vmap_rank() const { return attribute("vmap_rank"); }
  int64_t axis() const;
  Fill fill() const;

  // `ids` is [*batch, *count].
  Picks picks(const Buffer& ids, const Dims& batch, int64_t limit) const;
};

}  // namespace gatherops
