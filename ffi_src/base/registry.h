// How an op declares itself. Its handler.cc defines one object of these types for each handler and for each
// scratch buffer, and the module lists them all.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "base/call.h"

namespace gatherops {

// A function that checks a call's buffers, builds a problem from them and runs it. It is written once and
// compiled for each backend.
//
// Exported programs store the name, with the buffers and attributes that go with it, and one handler serves
// the programs of every release. So a new option is an attribute with a default, or an optional operand.
struct Handler {
  const char* name;
  void (*run)(Call&);
  bool in_place;  // whether each result is the memory of the operand of its number

  Handler(const char* name, void (*run)(Call&), bool in_place = false)
      : name(name), run(run), in_place(in_place) {
    all().push_back(this);
  }

  static std::vector<const Handler*>& all() {
    static std::vector<const Handler*> handlers;
    return handlers;
  }
};

// A function from a problem's sizes to its ScratchSize, which the lowering calls by name.
struct ScratchFormula {
  using Function = std::function<ScratchSize(std::span<const int64_t>)>;

  template <class... Sizes>
  ScratchFormula(const char* name, ScratchSize (*formula)(Sizes...)) {
    all()[name] = [formula](std::span<const int64_t> sizes) {
      require(sizes.size() == sizeof...(Sizes), "a scratch formula got the wrong number of sizes");
      return [&]<size_t... kIndices>(std::index_sequence<kIndices...>) {
        return formula(static_cast<Sizes>(sizes[kIndices])...);
      }(std::index_sequence_for<Sizes...>{});
    };
  }

  static std::map<std::string, Function>& all() {
    static std::map<std::string, Function> formulas;
    return formulas;
  }
};

}  // namespace gatherops
