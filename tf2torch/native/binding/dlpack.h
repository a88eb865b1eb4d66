// Hands a Buffer to any array library as a DLPack capsule, without a copy.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "example.h"

namespace tf2torch {

// DLManagedTensor's layout, followed by what it points to.
struct ExportedTensor {
  void* data;
  int32_t device_type, device_id, ndim;
  uint8_t code, bits;
  uint16_t lanes;
  int64_t *shape, *strides;
  uint64_t byte_offset;
  void* context;
  void (*deleter)(ExportedTensor*);

  Buffer buffer;
  std::vector<int64_t> sizes;
};

// The values are int64, float32 or, for kBytes, uint8.
inline nanobind::object to_capsule(Buffer buffer, Kind kind, std::vector<int64_t> shape) {
  constexpr uint8_t kCodes[] = {0, 1, 2, 0}, kBits[] = {0, 8, 32, 64};
  constexpr int32_t kCpu = 1;
  buffer.reserve(0);
  std::unique_ptr<ExportedTensor> tensor(new ExportedTensor{
      buffer.data(), kCpu, 0, static_cast<int32_t>(shape.size()), kCodes[kind], kBits[kind], 1,
      shape.data(), nullptr, 0, nullptr, [](ExportedTensor* self) { delete self; },
      std::move(buffer), std::move(shape)});
  // A consumer renames the capsule when it takes over the tensor.
  PyObject* capsule = PyCapsule_New(tensor.get(), "dltensor", [](PyObject* self) {
    if (PyCapsule_IsValid(self, "dltensor"))
      delete static_cast<ExportedTensor*>(PyCapsule_GetPointer(self, "dltensor"));
  });
  if (!capsule) throw nanobind::python_error();
  tensor.release();
  return nanobind::steal(capsule);
}

}  // namespace tf2torch
