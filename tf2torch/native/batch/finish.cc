#include "batch/finish.h"

#include <algorithm>

namespace tf2torch {
namespace {

constexpr size_t kAlignment = 64;

const int64_t* integers(const Buffer& buffer) {
  return reinterpret_cast<const int64_t*>(buffer.data());
}

template <typename T>
void fill(uint8_t* out, size_t bytes, const uint8_t* pad) {
  const T value = load<T>(pad);
  for (size_t at = 0; at < bytes; at += sizeof value) std::memcpy(out + at, &value, sizeof value);
}

template <typename T>
void narrow(const int64_t* __restrict values, size_t count, uint8_t* __restrict out) {
  for (size_t i = 0; i < count; ++i) reinterpret_cast<T*>(out)[i] = static_cast<T>(values[i]);
}

bool narrow(const Form& form, Buffer& values, Slab* slab) {
  const size_t count = values.size() / 8, size = form.type.size;
  // The number of values that a type holds is a power of two, or for uint64 half of them.
  uint64_t bits = 0;
  for (size_t i = 0; i < count; ++i) bits |= static_cast<uint64_t>(integers(values)[i]) - form.least;
  if (bits > static_cast<uint64_t>(form.most) - form.least) return false;
  if (size == 8) return true;
  Buffer narrowed = slab ? slab->room_for(count * size) : Buffer();
  uint8_t* out = narrowed.reserve(count * size);
  (size == 1 ? narrow<uint8_t> : size == 2 ? narrow<uint16_t> : narrow<uint32_t>)(integers(values), count, out);
  narrowed.commit(count * size);
  values = std::move(narrowed);
  return true;
}

bool are_all_of_size(const Buffer& ends, size_t size) {
  for (size_t i = 1; i < ends.size() / 8; ++i)
    if (static_cast<size_t>(integers(ends)[i] - integers(ends)[i - 1]) != size) return false;
  return true;
}

void pad(const Form& form, size_t rows, ColumnData& data, Slab& slab) {
  const int64_t* offsets = integers(data.offsets);
  int64_t longest = 0;
  for (size_t row = 0; row < rows; ++row) longest = std::max(longest, offsets[row + 1] - offsets[row]);
  size_t bytes;
  if (__builtin_mul_overflow(longest * form.item_size(), rows, &bytes)) throw std::bad_alloc();
  Buffer padded = slab.room_for(bytes);
  const auto* filler = reinterpret_cast<const uint8_t*>(form.pad->data());
  pad_rows(data.values.data(), offsets, rows, longest, form.item_size(),
           {filler, filler + form.pad->size()}, padded.reserve(bytes));
  padded.commit(bytes);
  data.values = std::move(padded), data.offsets = Buffer();
  data.padded_to = longest;
}

bool finish(const Column& column, bool pads, size_t rows, ColumnData& data, Slab& slab) {
  const Form& form = *column.form;
  if (!form.type.size) return true;
  const bool is_padded = pads && form.pad && column.variable;
  if (column.holds() == kBytes && !are_all_of_size(data.ends, form.item_size())) return false;
  if (column.holds() == kInt64 && form.is_narrower() &&
      !narrow(form, data.values, is_padded ? nullptr : &slab))
    return false;
  if (column.is_list) data.offsets = std::move(data.timesteps);
  if (is_padded) pad(form, rows, data, slab);
  return true;
}

// Large buffers come first, and then the small ones by type.
void lay_out(const Schema& schema, bool is_last_stage, Batch& batch) {
  std::vector<std::pair<int, Buffer*>> loose;  // with 0, or a number for its type
  const auto note = [&](Buffer& buffer, Type type) {
    if (buffer.borrowed() || !buffer.data()) return;
    if (buffer.size() >= Slab::kLarge) loose.emplace_back(0, &buffer);
    else if (is_last_stage) loose.emplace_back(type.size << 8 | type.code, &buffer);
  };
  for (size_t i = 0; i < batch.columns.size(); ++i) {
    ColumnData& data = batch.columns[i];
    if (!data.is_finished || !schema.columns[i].form->type.size) continue;
    note(data.values, schema.columns[i].form->type);
    note(data.offsets, Type::int64());
  }
  std::stable_sort(loose.begin(), loose.end(), [](auto a, auto b) { return a.first < b.first; });
  int last = 0;
  for (const auto& [type, buffer] : loose) {
    Buffer laid = batch.slab.take(buffer->size(), !type || type != last);
    last = type;
    if (!laid.data()) continue;
    laid.append(buffer->data(), buffer->size());
    *buffer = std::move(laid);
  }
}

}  // namespace

Buffer Slab::take(size_t bytes, bool is_aligned) {
  const size_t start = is_aligned ? (needed_ + kAlignment - 1) / kAlignment * kAlignment : needed_;
  needed_ = start + bytes;
  return memory_ && needed_ <= size_ ? Buffer::borrow(memory_ + start, bytes) : Buffer();
}

Buffer Slab::room_for(size_t bytes) {
  const size_t before = needed_;
  Buffer room = memory_ && bytes >= kLarge ? take(bytes, true) : Buffer();
  if (!room.data()) needed_ = before;  // it is counted when the batch is laid out
  return room;
}

void prepare(const Schema& schema, size_t rows, size_t bytes, Batch& batch) {
  batch.columns.resize(schema.columns.size());
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    const Column& column = schema.columns[i];
    if (!column.form || column.variable || column.is_list || column.form->is_narrower()) continue;
    // A spec's shape alone must not make us allocate: one byte of input makes at most eight.
    const size_t item = column.form->item_size();
    if (!rows || !item || item > 8 * bytes / rows) continue;
    batch.columns[i].values = batch.slab.room_for(rows * item);
    batch.columns[i].values.reserve(rows * item);
  }
}

void finish(const Schema& schema, bool is_last_stage, Batch& batch) {
  for (size_t i = 0; i < schema.columns.size(); ++i) {
    const Column& column = schema.columns[i];
    ColumnData& data = batch.columns[i];
    data.is_finished = column.form && finish(column, is_last_stage, batch.rows, data, batch.slab);
  }
  if (batch.slab) lay_out(schema, is_last_stage, batch);
}

void pad_rows(const uint8_t* items, const int64_t* offsets, size_t rows, size_t width,
              size_t item_size, Span pad, uint8_t* out) {
  const bool is_one_byte = std::all_of(pad.begin, pad.end, [&](uint8_t x) { return x == *pad.begin; });
  for (size_t row = 0; row < rows; ++row, out += width * item_size) {
    const size_t used = (offsets[row + 1] - offsets[row]) * item_size, rest = width * item_size - used;
    if (used) std::memcpy(out, items + offsets[row] * item_size, used);
    if (is_one_byte) std::memset(out + used, *pad.begin, rest);
    else if (pad.size() == 2) fill<uint16_t>(out + used, rest, pad.begin);
    else if (pad.size() == 4) fill<uint32_t>(out + used, rest, pad.begin);
    else if (pad.size() == 8) fill<uint64_t>(out + used, rest, pad.begin);
    else fill<__uint128_t>(out + used, rest, pad.begin);
  }
}

}  // namespace tf2torch
