// Hands a Buffer to any array library as a DLPack capsule, without a copy.
#pragma once

#include <nanobind/nanobind.h>

#include <memory>
#include <vector>

#include "parse/schema.h"

namespace tf2torch {

// A batch can have hundreds of tensors, so the usual shape takes no allocation.
class Shape {
 public:
  void add(int64_t side) {
    if (size_ == std::size(few_)) many_.assign(std::begin(few_), std::end(few_));
    size_++ < std::size(few_) ? void(few_[size_ - 1] = side) : many_.push_back(side);
  }
  int64_t* data() { return many_.empty() ? few_ : many_.data(); }
  size_t size() const { return size_; }

 private:
  int64_t few_[4] = {};
  size_t size_ = 0;
  std::vector<int64_t> many_;
};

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
  Shape sizes;
};

// What the parser holds for a kind: uint8, float32 or int64.
inline Type type_of(Kind kind) { return kind == kInt64 ? Type::int64() : kind == kFloat ? Type{2, 4} : Type{1, 1}; }

inline nanobind::object to_capsule(Buffer buffer, Type type, Shape shape) {
  constexpr int32_t kCpu = 1;
  buffer.reserve(0);
  std::unique_ptr<ExportedTensor> tensor(new ExportedTensor{
      buffer.data(), kCpu, 0, static_cast<int32_t>(shape.size()), type.code,
      static_cast<uint8_t>(8 * type.size), 1, nullptr, nullptr, 0, nullptr, [](ExportedTensor* self) { delete self; },
      std::move(buffer), std::move(shape)});
  tensor->shape = tensor->sizes.data();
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
