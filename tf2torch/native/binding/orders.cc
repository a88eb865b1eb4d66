// Permutations as Python objects. `_core.pyi` documents them.
#include <nanobind/stl/vector.h>

#include "base/permutation.h"
#include "binding.h"

namespace tf2torch {
namespace {

void make(Permutation* self, int64_t size, const Salts& salts) {
  require(size >= 0 && salts.size() == Permutation::salts_for(size));
  new (self) Permutation(size, salts);
}

void make_blocks(ShuffledBlocks* self, int64_t size, int64_t block, int64_t rotation, const Salts& salts) {
  require(size >= 0 && block > 0 && rotation >= 0 && rotation < std::max<int64_t>(size, 1));
  require(salts.size() == Permutation::salts_for(size / block));
  new (self) ShuffledBlocks(size, block, rotation, salts);
}

template <typename Order>
void take(const Order& self, Integers positions, Array<int64_t, 1> out) {
  require(out.size() == positions.size());
  const int64_t* const from = positions.data();
  int64_t* const to = out.data();
  for (size_t i = 0, count = out.size(); i < count; ++i) {
    if (static_cast<uint64_t>(from[i]) >= self.size()) throw nb::index_error("no such position");
    to[i] = self.at(from[i]);
  }
}

void mix(const ShuffledBlocks& self, size_t start, const Permutation& order, size_t first, Array<int64_t, 1> out) {
  require(start <= self.size() && order.size() <= self.size() - start);
  require(first <= order.size() && out.size() <= order.size() - first);
  self.mix(start, order, first, out.size(), out.data());
}

void shuffle(const Permutation& self, Integers values, Array<int64_t, 1> out) {
  require(values.size() == self.size() && out.size() == self.size());
  const int64_t* const from = values.data();
  int64_t* const to = out.data();
  for (size_t i = 0, count = out.size(); i < count; ++i) to[i] = from[self.at(i)];
}

void by_noise(uint64_t salt, Array<int64_t, 1> out) {
  require(out.size() < UINT32_MAX / 4);
  const std::vector<uint32_t> order = order_by_noise(salt, out.size());
  std::copy(order.begin(), order.end(), out.data());
}

}  // namespace

void bind_orders(nb::module_& module) {
  const auto exact = nb::arg().noconvert();  // a converted copy would swallow the result
  module.attr("LARGEST_TABLE") = Permutation::kLargestTable;
  module.def("order_by_noise", by_noise, nb::arg(), exact);
  nb::class_<Permutation>(module, "Permutation")
      .def("__init__", make)
      .def("take", take<Permutation>, nb::arg(), exact)
      .def("shuffle", shuffle, nb::arg(), exact);
  nb::class_<ShuffledBlocks>(module, "ShuffledBlocks")
      .def("__init__", make_blocks)
      .def("take", take<ShuffledBlocks>, nb::arg(), exact)
      .def("mix", mix, nb::arg(), nb::arg(), nb::arg(), exact);
}

}  // namespace tf2torch
