#include "xla/binding.h"

#include <algorithm>
#include <array>
#include <stdexcept>

#include "base/paths.h"
#include "base/registry.h"
#include "xla/ffi/api/ffi.h"
#include "xla/operand_copy.h"

#ifndef GATHEROPS_CUDA
#include "base/cpu/buffer.h"
#include "base/cpu/thread_pool.h"
#endif

namespace gatherops {
namespace {

namespace ffi = xla::ffi;

template <class T>
T unwrap(ffi::ErrorOr<T> value) {
  if (!value.has_value()) throw std::invalid_argument(value.error().message());
  return *value;
}

template <class T>
Attributes<T> attributes_of(const ffi::Dictionary& all) {
  return {[&all](const char* name) -> std::optional<T> {
    if (!all.contains(name)) return std::nullopt;
    return unwrap(all.get<T>(name));
  }};
}

Kind kind_of(ffi::DataType type) {
  using enum ffi::DataType;
  const auto among = [type](std::initializer_list<ffi::DataType> types) {
    return std::find(types.begin(), types.end(), type) != types.end();
  };
  if (type == PRED) return Kind::kBool;
  if (among({S8, S16, S32, S64})) return Kind::kSigned;
  if (among({U8, U16, U32, U64})) return Kind::kUnsigned;
  if (among({F16, F32, F64})) return Kind::kFloat;
  if (type == BF16) return Kind::kBFloat;
  if (among({C64, C128})) return Kind::kComplex;
  require(among({F8E5M2, F8E4M3, F8E4M3FN, F8E4M3B11FNUZ, F8E5M2FNUZ, F8E4M3FNUZ, F8E3M4, F8E8M0FNU}),
          "a buffer has an element type that is not supported");
  return Kind::kFloat8;
}

Buffer to_buffer(std::string name, ffi::AnyBuffer buffer) {
  if (buffer.element_count() == 0) throw std::invalid_argument(name + " must not be empty");
  return {std::move(name),
          {kind_of(buffer.element_type()), static_cast<int>(ffi::ByteWidth(buffer.element_type()))},
          Dims(buffer.dimensions().begin(), buffer.dimensions().end()),
          static_cast<std::byte*>(buffer.untyped_data())};
}

// On several devices the lowering moves batch dimensions to the front without moving any memory. `axes`
// undoes that: for each buffer a rank, then where each of its dimensions went, or -1 for one of size 1.
void restore_shapes(Call& call, ffi::Span<const int64_t> axes) {
  size_t position = 0;
  const auto next = [&] {
    require(position < axes.size(), "the axes attribute is too short");
    return axes[position++];
  };
  for (auto* buffers : {&call.operands, &call.results}) {
    for (Buffer& buffer : *buffers) {
      Dims shape, unused = buffer.shape;
      for (int64_t rank = next(); rank > 0; --rank) {
        const int64_t axis = next();
        shape.push_back(axis < 0 ? 1 : buffer.dim(axis));
        require(axis < 0 || std::exchange(unused[axis], 0) != 0, "the axes attribute repeats an axis");
      }
      buffer.shape = shape;
    }
  }
}

// Moves each operand that lies under a result to a copy, and returns the copies. For an in-place handler,
// each result then holds the operand of its number.
auto separate_buffers(Call& call, bool in_place) {
  const size_t paired = in_place ? call.results.size() : 0;
  require(!in_place || (paired > 0 && paired <= call.operands.size()), "an operand or result is missing");
  const auto is_aliased = [&](size_t i) {
    return i < paired && call.operands[i].data == call.results[i].data;
  };
  std::vector<std::shared_ptr<std::byte[]>> copies;
  for (size_t i = 0; i < call.operands.size(); ++i) {
    if (is_aliased(i)) continue;
    Buffer& operand = call.operands[i];
    const bool overlaps = std::ranges::any_of(call.results, [&](const Buffer& result) {
      return operand.data < result.data + result.bytes() && result.data < operand.data + operand.bytes();
    });
    if (overlaps && take_path("binding.copy_operand")) {
      operand.data = copies.emplace_back(copy_operand(operand, call.backend)).get();
    }
  }
  for (size_t i = 0; i < paired; ++i) {
    call.results[i].expect(call.operands[i].type, call.operands[i].shape);
    if (!is_aliased(i) && take_path("binding.copy_to_result")) {
      copy_to_result(call.operands[i], call.results[i], call.backend);
    }
  }
  return copies;
}

// One binding serves all handlers. XLA runs it on the thread that called the entry point.
thread_local const Handler* current;

ffi::Error execute(Backend backend, ffi::RemainingArgs args, ffi::RemainingRets rets,
                   ffi::Dictionary attributes) {
  const Handler& handler = *current;
  try {
    Call call{{}, {}, attributes_of<int64_t>(attributes), attributes_of<double>(attributes), backend};
    for (size_t i = 0; i < args.size(); ++i) {
      call.operands.push_back(to_buffer("operand " + std::to_string(i), unwrap(args.get<ffi::AnyBuffer>(i))));
    }
    for (size_t i = 0; i < rets.size(); ++i) {
      call.results.push_back(to_buffer("result " + std::to_string(i), *unwrap(rets.get<ffi::AnyBuffer>(i))));
    }
    if (attributes.contains("axes")) {
      restore_shapes(call, unwrap(attributes.get<ffi::Span<const int64_t>>("axes")));
    }
    const auto copies = separate_buffers(call, handler.in_place);
    handler.run(call);
    return ffi::Error::Success();
  } catch (const std::invalid_argument& error) {
    return ffi::Error::InvalidArgument(std::string(handler.name) + ": " + error.what());
  } catch (const std::exception& error) {
    return ffi::Error::Internal(std::string(handler.name) + ": " + error.what());
  }
}

#ifdef GATHEROPS_CUDA
XLA_FFI_DEFINE_HANDLER(
    kBinding, execute,
    ffi::Ffi::Bind().Ctx<ffi::PlatformStream<Stream>>().RemainingArgs().RemainingRets().Attrs(),
    {ffi::Traits::kCmdBufferCompatible});
#else
ffi::Error execute_on_pool(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
                           ffi::Dictionary attributes) {
  const ThreadPool threads(std::max<int>(1, pool.num_threads()),
                           [&pool](std::function<void()> task) { pool.Schedule(std::move(task)); });
  // XLA allocates results for each call, and the C library often hands it pages that were never touched.
  for (size_t i = 0; i < rets.size(); ++i) {
    auto result = rets.get<ffi::AnyBuffer>(i);
    if (result.has_value()) prefer_huge_pages((*result)->untyped_data(), (*result)->size_bytes());
  }
  return execute(threads, args, rets, attributes);
}

XLA_FFI_DEFINE_HANDLER(kBinding, execute_on_pool,
                       ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().RemainingArgs().RemainingRets().Attrs());
#endif

// XLA takes a bare function pointer, so each handler gets a function of its own.
constexpr size_t kMaxHandlers = 128;

template <size_t kIndex>
XLA_FFI_Error* enter(XLA_FFI_CallFrame* frame) {
  current = Handler::all()[kIndex];
  return kBinding(frame);
}

}  // namespace

XLA_FFI_Handler* entry_point(size_t index) {
  return [index]<size_t... kIndices>(std::index_sequence<kIndices...>) {
    return std::array{&enter<kIndices>...}.at(index);
  }(std::make_index_sequence<kMaxHandlers>{});
}

}  // namespace gatherops
