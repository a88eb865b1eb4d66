#include "parse/schema.h"

namespace tf2torch {
namespace {

Span span_of(const std::string& text, size_t size) {
  const auto* begin = reinterpret_cast<const uint8_t*>(text.data());
  return {begin, begin + size};
}

}  // namespace

NameTable::NameTable(const std::vector<Column>& columns, bool lists) {
  for (size_t i = 0; i < columns.size(); ++i) {
    const Column& column = columns[i];
    if (column.is_list != lists) continue;
    Slot& slot = slots_.emplace_back();
    slot.key = Key(span_of(column.name + std::string(8, '\0'), column.name.size()));
    slot.name = column.name.data();
    slot.column = static_cast<int>(i);
    slot.is_float = column.kind == kFloat;
    if (column.is_scalar() && !column.vocabulary) slot.scalar_prefix = scalar_prefix(2, column.kind);
  }
  while ((size_t{1} << (64 - shift_)) < 8 * slots_.size()) --shift_;

  // A collision is a mispredicted branch in every record, so look for a multiplier without any.
  uint64_t best = 0, candidate = 0x9e3779b97f4a7c15;
  size_t fewest = SIZE_MAX;
  for (int attempt = 0; attempt < 64 && fewest > 0; ++attempt) {
    if (const size_t collisions = fill(candidate); collisions < fewest)
      fewest = collisions, best = candidate;
    candidate = (candidate * 0xd1342543de82ef95 + 2) | 1;
  }
  fill(best);
}

size_t NameTable::fill(uint64_t multiplier) {
  multiplier_ = multiplier;
  // Probes never wrap around: the extra places take the longest possible run.
  table_.assign((size_t{1} << (64 - shift_)) + slots_.size() + 1, nullptr);
  size_t collisions = 0;
  for (const Slot& slot : slots_) {
    const auto* name = reinterpret_cast<const uint8_t*>(slot.name);
    size_t at = finder().hash(slot.key, {name, name + slot.key.size});
    for (; table_[at]; ++at) ++collisions;
    table_[at] = &slot;
  }
  return collisions;
}

}  // namespace tf2torch
