#include "write/encoder.h"

#include <algorithm>
#include <numeric>

#include "read/framing.h"

namespace tf2torch {
namespace {

size_t varint_size(uint64_t value) { return (70 - __builtin_clzll(value | 1)) * 37 >> 8; }  // over 7
size_t field_size(size_t content) { return (content < 0x80 ? 2 : 1 + varint_size(content)) + content; }

// Where the bytes go.
struct Out {
  uint8_t *at, *end;

  void varint(uint64_t value) {
    if (value >> 56 || end - at < 8) {
      for (; value >= 0x80; value >>= 7) *at++ = static_cast<uint8_t>(value | 0x80);
      *at++ = static_cast<uint8_t>(value);
      return;
    }
    // Without a branch on its size, which would be mispredicted.
    const size_t size = varint_size(value);
    value = (value & 0x00ffffff'f0000000) << 4 | (value & 0x00000000'0fffffff);
    value = (value & 0x0fffc000'0fffc000) << 2 | (value & 0x00003fff'00003fff);
    value = (value & 0x3f803f80'3f803f80) << 1 | (value & 0x007f007f'007f007f);
    value |= 0x00808080'80808080 >> 8 * (8 - size);
    std::memcpy(at, &value, 8);
    at += size;
  }
  void field(int number, size_t content) {
    *at++ = static_cast<uint8_t>(number << 3 | kDelimited);
    if (content < 0x80) *at++ = static_cast<uint8_t>(content);
    else varint(content);
  }
  void bytes(int number, const void* data, size_t size) {
    field(number, size);
    at = std::copy_n(static_cast<const uint8_t*>(data), size, at);
  }
};

// The nth Feature of a column, and the sizes of the messages that it is made of.
struct Measured {
  Measured(const Written& column, size_t n)
      : first(column.edges ? column.edges[n] : n * column.width),
        count(column.edges ? column.edges[n + 1] - first : column.width),
        kind(column.absent && column.absent[n] ? kNoKind : column.kind) {
    if (kind == kFloat) {
      packed = 4 * count;
    } else if (kind == kInt64) {
      const auto* values = static_cast<const uint64_t*>(column.values) + first;
      for (size_t i = 0; i < count; ++i) packed += varint_size(values[i]);
    } else if (kind == kBytes) {
      const auto* strings = static_cast<const Span*>(column.values) + first;
      for (size_t i = 0; i < count; ++i) list += field_size(strings[i].size());
    }
    if (packed) list = field_size(packed);
  }

  size_t size() const { return kind == kNoKind ? 0 : field_size(list); }

  void write(const Written& column, Out& out) const {
    if (kind != kNoKind) out.field(kind, list);
    if (!list) return;
    if (kind == kFloat) {
      const float* values = static_cast<const float*>(column.values) + first;
      return count == 1 ? out.bytes(1, values, 4) : out.bytes(1, values, packed);
    }
    if (kind == kInt64) out.field(1, packed);
    for (size_t i = first; i < first + count; ++i) {
      if (kind == kInt64) {
        out.varint(static_cast<const uint64_t*>(column.values)[i]);
      } else {
        const Span string = static_cast<const Span*>(column.values)[i];
        out.bytes(1, string.begin, string.size());
      }
    }
  }

  const size_t first, count;
  const Kind kind;
  size_t packed = 0, list = 0;
};

size_t entry_size(const Written& column, size_t value) {
  return field_size(column.name.size()) + field_size(value);
}

void begin_entry(const Written& column, size_t value, Out& out) {
  out.field(1, entry_size(column, value));
  out.bytes(1, column.name.data(), column.name.size());
  out.field(2, value);
}

// A column with one number in each row and a short name, as tables have. Its entries differ only in
// the number and in four sizes of one byte, so each is a patched copy.
class OneNumber {
 public:
  explicit OneNumber(const Written& column) : values_(column.values), is_float_(column.kind == kFloat) {
    const bool is_one = !column.edges && !column.absent && column.width == 1 && (is_float_ || column.kind == kInt64);
    if (!is_one || column.name.size() + 10 > sizeof head_) return;
    Out out{head_, head_ + sizeof head_};
    begin_entry(column, 4, out);  // as if the number took no bytes
    out.field(column.kind, 2);
    out.field(1, 0);
    head_size_ = out.at - head_;
  }

  explicit operator bool() const { return head_size_; }
  size_t size(size_t row) const { return head_size_ + (is_float_ ? 4 : varint_size(integer(row))); }

  // False if it is no such column, or too near the end for the whole of `head_` to be copied.
  bool write(size_t row, Out& out) const {
    if (!head_size_ || size_t(out.end - out.at) < sizeof head_) return false;
    // Read first: to the compiler, any byte that is written may be one of these.
    uint8_t* const entry = out.at;
    Out value{entry + head_size_, out.end};
    uint8_t* const start = value.at;
    const uint8_t base = head_[1];
    const uint64_t bits = is_float_ ? static_cast<const uint32_t*>(values_)[row] : integer(row);
    const bool is_float = is_float_;
    std::memcpy(entry, head_, sizeof head_);
    if (is_float) std::memcpy(value.at, &bits, 4), value.at += 4;
    else value.varint(bits);
    const uint8_t size = value.at - start;
    entry[1] = base + size, start[-5] = 4 + size, start[-3] = 2 + size, start[-1] = size;
    out.at = value.at;
    return true;
  }

 private:
  uint64_t integer(size_t row) const { return static_cast<const uint64_t*>(values_)[row]; }

  const void* values_;
  bool is_float_;
  size_t head_size_ = 0;
  uint8_t head_[64] = {};  // all that comes before the number
};

size_t list_size(const Written& column, size_t row) {
  size_t size = 0;
  for (int64_t n = column.steps[row]; n < column.steps[row + 1]; ++n) size += field_size(Measured(column, n).size());
  return size;
}

size_t lists_size(const Encoder& encoder, size_t row) {
  size_t size = 0;
  for (const Written& column : encoder.lists) size += field_size(entry_size(column, list_size(column, row)));
  return size;
}

// The reverse of `field_size`.
size_t content_of(size_t field) {
  size_t content = field - 2;
  while (field_size(content) > field) --content;
  return content;
}

bool rises_within(const int64_t* edges, size_t count, size_t most) {
  return edges[0] >= 0 && std::is_sorted(edges, edges + count + 1) && size_t(edges[count]) <= most;
}

}  // namespace

bool Written::fits(size_t rows) const {
  if (steps ? !rises_within(steps, rows, feature_count) : feature_count != rows) return false;
  if (edges) return rises_within(edges, feature_count, value_count);
  return !width || feature_count <= value_count / width;
}

std::vector<uint64_t> Encoder::sizes(size_t rows) const {
  std::vector<uint64_t> sizes(rows);
  for (const Written& column : features) {
    if (const OneNumber number(column); number) {
      for (size_t row = 0; row < rows; ++row) sizes[row] += number.size(row);
      continue;
    }
    for (size_t row = 0; row < rows; ++row) sizes[row] += field_size(entry_size(column, Measured(column, row).size()));
  }
  for (size_t row = 0; row < rows; ++row)
    sizes[row] = field_size(sizes[row]) + (has_lists ? field_size(lists_size(*this, row)) : 0) + kFrameOverhead;
  return sizes;
}

void Encoder::write(const std::vector<uint64_t>& sizes, uint8_t* start) const {
  Out out{start, start + std::accumulate(sizes.begin(), sizes.end(), uint64_t{0})};
  const std::vector<OneNumber> numbers(features.begin(), features.end());
  for (size_t row = 0; row < sizes.size(); ++row) {
    uint8_t* const frame = out.at;
    const size_t payload = sizes[row] - kFrameOverhead, in_lists = lists_size(*this, row);
    out.at += kHeaderSize;
    out.field(1, content_of(payload - (has_lists ? field_size(in_lists) : 0)));
    for (size_t n = 0; n < features.size(); ++n) {
      if (numbers[n].write(row, out)) continue;
      const Measured feature(features[n], row);
      begin_entry(features[n], feature.size(), out);
      feature.write(features[n], out);
    }
    if (has_lists) out.field(2, in_lists);
    for (const Written& column : lists) {
      begin_entry(column, list_size(column, row), out);
      for (int64_t n = column.steps[row]; n < column.steps[row + 1]; ++n) {
        const Measured feature(column, n);
        out.field(1, feature.size());
        feature.write(column, out);
      }
    }
    seal_frame(frame, payload);
    out.at += kFrameOverhead - kHeaderSize;
  }
}

}  // namespace tf2torch
