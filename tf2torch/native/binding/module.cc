// The module, and its functions on plain memory. `_core.pyi` documents them.
#include "base/cpu.h"
#include "binding.h"
#include "dlpack.h"

namespace tf2torch {
namespace {

nb::object empty(uint8_t code, uint8_t value_size, nb::tuple sides) {
  size_t size = value_size;
  Shape shape;
  for (const nb::handle given : sides) {
    const auto side = nb::cast<int64_t>(given);
    require(side >= 0 && !__builtin_mul_overflow(size, side, &size));
    shape.add(side);
  }
  Buffer memory;
  memory.reserve(size);
  return to_capsule(std::move(memory), {code, value_size}, std::move(shape));
}

}  // namespace
}  // namespace tf2torch

NB_MODULE(_core, module) {
  using namespace tf2torch;
  // Objects that a user's script still holds at exit are no leak of ours.
  nb::set_leak_warnings(false);
  module.def("use_portable_code", [](bool only) { cpu::portable_only = only; });
  module.def("empty", empty);
  bind_frames(module);
  bind_messages(module);
  bind_orders(module);
  bind_pools(module);
  bind_lots(module);
  bind_schemas(module);
  bind_jobs(module);
  bind_packs(module);
  bind_encoding(module);
}
