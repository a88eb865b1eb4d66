// The module, and its functions on plain memory. `_core.pyi` documents them.
#include <nanobind/stl/vector.h>

#include "binding.h"
#include "cpu.h"
#include "dlpack.h"

namespace tf2torch {
namespace {

nb::object empty(std::vector<int64_t> shape) {
  size_t size = 1;
  for (const int64_t side : shape)
    if (side < 0 || __builtin_mul_overflow(size, side, &size)) throw nb::value_error("bad shape");
  Buffer memory;
  memory.reserve(size);
  return to_capsule(std::move(memory), kBytes, std::move(shape));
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
  bind_jobs(module);
  bind_packs(module);
}
