#include "parse/parser.h"

#include <algorithm>

#include "parse/other_message.h"
#include "read/framing.h"

namespace tf2torch {
namespace {

constexpr size_t kSampleRows = 16;

int64_t last_of(const Buffer& offsets) { return load<int64_t>(offsets.data() + offsets.size() - 8); }

void start_offsets(Buffer& offsets, size_t count) {
  offsets.reserve(8 * (count + 1));
  offsets.push(0);
}

// Stores a Feature that is exactly one packed number of `size` bytes. Needs kSlack.
inline bool store_scalar(uint64_t empty_prefix, bool is_float, const uint8_t* value, size_t size,
                         uint8_t* column, size_t row) {
  const uint64_t prefix = load<uint64_t>(value) & 0xffff'ffff'ffff;
  if (size > 10 || prefix != empty_prefix + size * 0x0100'0100'0100) return false;
  if (is_float) {
    if (size != 4) return false;
    std::memcpy(column + 4 * row, value + 6, 4);
    return true;
  }
  const uint64_t word = load<uint64_t>(value + 6);
  const uint64_t ends = ~word & kContinuationBits;
  uint64_t number;
  if (ends) {
    if (static_cast<size_t>(__builtin_ctzll(ends)) + 1 != 8 * size) return false;
    number = join_groups(word & (ends ^ (ends - 1)));
  } else {
    const uint64_t ninth = value[14], tenth = value[15], has_tenth = ninth >> 7;
    if (size != 9 + has_tenth || (has_tenth & tenth >> 7)) return false;
    number = join_groups(word) | (ninth & 0x7f) << 56 | (tenth & has_tenth) << 63;
  }
  std::memcpy(column + 8 * row, &number, 8);
  return true;
}

// Takes timesteps that are one int64 each from the front of a feature list, and counts them.
int64_t take_single_integers(Span& timesteps, Buffer& values) {
  uint8_t* const out = values.reserve(timesteps.size() / 7 * 8);  // each takes 7 bytes or more
  const uint8_t* p = timesteps.begin;
  size_t count = 0;
  for (; p[1] + 2 <= timesteps.end - p; p += p[1] + 2, ++count)
    if (!store_scalar(scalar_prefix(1, kInt64), false, p, p[1] - 4, out, count)) break;
  timesteps.begin = p;
  values.commit(8 * count);
  return count;
}

// The same for timesteps that differ from `model`, one in its usual form, only in their floats.
int64_t take_floats_like(Span model, size_t bytes, Span& timesteps, Buffer& values) {
  const size_t size = model.size(), head = size - bytes;  // three tags and sizes: at most 9 bytes
  const Key expected({model.begin, model.begin + head});
  const uint8_t* p = timesteps.begin;
  int64_t count = 0;
  for (; size <= static_cast<size_t>(timesteps.end - p) && Key({p, p + head}) == expected; ++count) {
    values.append(Span{p + head, p + size});
    p += size;
  }
  timesteps.begin = p;
  return count;
}

// Takes strings of up to 16 bytes from the front of a list, while the buffers have room.
inline void take_words(Span& list, ColumnData& data) {
  const size_t most = std::min(data.values.spare() / 16, data.ends.spare() / 8);
  uint8_t* const values = data.values.data();
  uint8_t* const ends = data.ends.data() + data.ends.size();
  const uint8_t *p = list.begin, *const stop = list.end;
  size_t count = 0, end = data.values.size();
  for (; count < most; ++count) {
    const size_t size = p[1];
    if (size + 2 > static_cast<size_t>(stop - p) || p[0] != 0x0a || size > 16) break;
    std::memcpy(values + end, p + 2, 16);
    end += size, p += size + 2;
    std::memcpy(ends + 8 * count, &end, 8);
  }
  list.begin = p;
  data.values.commit(end - data.values.size());
  data.ends.commit(8 * count);
}

}  // namespace

Parser::Parser(const Schema& schema)
    : schema_(schema),
      states_(schema.columns.size() + 8, kDone),
      entries_(schema.columns.size()),
      scalars_(schema.columns.size()),
      places_(schema.columns.size()) {}

void Parser::begin(std::vector<ColumnData>& batch, size_t rows, size_t bytes) {
  batch.resize(schema_.columns.size());
  batch_ = batch.data();
  rows_ = bytes_seen_ = in_other_orders_ = 0, bytes_ = bytes;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Column& column = schema_.columns[i];
    ColumnData& data = batch[i];
    if (column.is_dense()) {
      // Each value takes a byte of input or comes from the default, so a spec's shape alone
      // cannot make us allocate.
      const size_t width = std::min<size_t>(column.width, column.fallback ? SIZE_MAX : bytes);
      const size_t values = column.fallback ? rows * width : std::min(rows * width, bytes + rows);
      scalars_[i] = data.values.reserve(std::max(values, rows) * column.value_size());
    } else if (!data.values.data()) {
      data.values.reserve(bytes / batch.size() * kSampleRows / std::max(rows, kSampleRows));
    }
    if (column.holds() == kBytes) start_offsets(data.ends, rows);
    if (column.variable) start_offsets(data.offsets, rows);
    if (column.is_list) start_offsets(data.timesteps, rows);
  }
}

void Parser::finish() {
  for (size_t i = 0; i < schema_.columns.size(); ++i) {
    if (!schema_.columns[i].is_scalar()) continue;
    batch_[i].values.truncate(0);
    batch_[i].values.commit(rows_ * schema_.columns[i].value_size());
  }
}

void Parser::add(Span record) {
  if (schema_.columns.empty()) {  // the caller wants only the CRCs checked
    ++rows_;
    return;
  }
  if (schema_.whole_records) {
    if (!rows_) batch_->values.reserve(bytes_);
    batch_->values.append(record.begin, record.size());
    batch_->ends.push(static_cast<int64_t>(batch_->values.size()));
    ++rows_;
    return;
  }
  // A later entry replaces an earlier one of the same name. Single numbers are simply overwritten;
  // everything else is stored once the whole record has been walked.
  const size_t columns = schema_.columns.size();
  std::fill_n(states_.begin(), columns, kAbsent);
  record_ = record, has_lists_ = false;
  for_each_map(record, [&](bool is_list, Span map) {
    if (!is_list) return read_features(map);
    has_lists_ = true;
    for_each_message(map, 1, [&](Span entry) { note_entry(schema_.lists, entry); });
  });
  // Eight states are read at once, and each set bit stands for one column that is still to store.
  static_assert(kDone == 0 && __builtin_popcount(kAbsent) == 1 && __builtin_popcount(kFound) == 1);
  for (size_t word = 0; word < columns; word += 8) {
    uint64_t open = load<uint64_t>(&states_[word]);
    for (; open; open &= open - 1) store(static_cast<int>(word + __builtin_ctzll(open) / 8));
  }
  // Too many columns are written at once for the CPU to see where each is heading.
  for (size_t i = rows_ % 8; i < columns; i += 8)
    if (scalars_[i])
      __builtin_prefetch(scalars_[i] + (rows_ + 24) * schema_.columns[i].value_size(), 1);
  bytes_seen_ += record.size() + kFrameOverhead;
  if (++rows_ == kSampleRows) reserve_for_the_rest();
}

// Growing by doubling would copy most of a column again. Where records differ in length, the share
// of the bytes seen says much more about what is to come than the share of the rows.
void Parser::reserve_for_the_rest() {
  const double to_come = static_cast<double>(bytes_ - std::min(bytes_, bytes_seen_)) / bytes_seen_;
  size_t allowance = 10 * bytes_;  // one byte of input can make eight of output
  for (size_t i = 0; i < schema_.columns.size(); ++i) {
    const Column& column = schema_.columns[i];
    const bool is_sized = column.form && column.form->type.size && !column.variable && !column.is_list;
    if (column.is_dense() || is_sized) continue;
    for (Buffer* buffer : {&batch_[i].values, &batch_[i].ends, &batch_[i].offsets}) {
      const size_t rest = std::min<double>(buffer->size() * to_come * 1.25, allowance);
      if (rest) buffer->reserve(rest);
      allowance -= rest;
    }
  }
}

void Parser::read_features(Span map) {
  if (order_.empty()) learn_order(map);
  static_assert(kDone == ScalarRow::kStored, "take_matching writes to states_");
  const ScalarRow row{scalars_.data(), states_.data(), rows_};
  for (const int* next = order_.data(); *next >= 0;) {
    next = take_matching(map, schema_.patterns.data(), next, row);
    if (map.empty()) return;
    // What did not match is of another kind, or not wanted, or follows some missing entries.
    const int column = read_entries<true>(map);
    if (column < 0) continue;
    if (order_.data() + places_[column] < next) {  // this record has another order
      if (++in_other_orders_ > kSampleRows + rows_ / 4) order_ = {-1};
      break;
    }
    next = order_.data() + places_[column] + 1;
  }
  read_entries<false>(map);
}

// Notes the order of the wanted keys in the first record.
void Parser::learn_order(Span map) {
  size_t entries = 0;
  const auto note = [&](Span entry) {
    ++entries;
    const NameTable::Slot* slot = schema_.features.finder().find(key_of(entry));
    if (slot) order_.push_back(slot->column);
  };
  if (can_match_patterns()) for_each_message(map, 1, note);
  const auto has_pattern = [&](int column) { return schema_.patterns[column].size > 0; };
  // Where most entries would not match, trying costs more than it saves.
  if (2 * static_cast<size_t>(std::count_if(order_.begin(), order_.end(), has_pattern)) <= entries)
    order_.clear();
  for (size_t place = 0; place < order_.size(); ++place) places_[order_[place]] = place;
  order_.push_back(-1);
}

// Takes all entries, or only the first, by looking their names up. Returns the last one's column,
// or -1 if it has none.
template <bool kOnlyFirst>
int Parser::read_entries(Span& unread) {
  // Locals, which the compiler need not reload after each store.
  const NameTable::Finder names = schema_.features.finder();
  uint8_t* const* const scalars = scalars_.data();
  uint8_t* const states = states_.data();
  const size_t row = rows_;
  const uint8_t *p = unread.begin, *const stop = unread.end;
  const NameTable::Slot* slot = nullptr;
  for (bool more = true; more && p < stop; more = !kOnlyFirst) {
    // The commonest entry: 0a <size> 0a <name size> <name> 12 <size> ..., under 128 bytes in all.
    const uint32_t start = load<uint32_t>(p);
    const size_t size = p[1], name_size = p[3];
    if ((start & 0x80ff80ff) == 0x000a000a && size + 2 <= static_cast<size_t>(stop - p) &&
        name_size + 4 <= size) {
      const uint8_t* value = p + 4 + name_size;
      slot = names.find({p + 4, value});
      if (slot && store_scalar(slot->scalar_prefix, slot->is_float, value, size - name_size - 8,
                               scalars[slot->column], row)) {
        states[slot->column] = kDone;
        p += size + 2;
        continue;
      }
      if (value[0] == 0x12 && value[1] == size - name_size - 4 && (slot || unknown_name_)) {
        if (slot) states[slot->column] = kFound, entries_[slot->column] = {value, p + 2 + size};
        p += size + 2;
        continue;
      }
    }
    Span rest{p, stop};
    const Field field = read_field(rest);
    slot = field.is_message(1) ? note_entry(schema_.features, field.bytes) : nullptr;
    p = rest.begin;
  }
  unread.begin = p;
  return slot ? slot->column : -1;
}

const NameTable::Slot* Parser::note_entry(const NameTable& names, Span entry) {
  const Span name = key_of(entry);
  const NameTable::Slot* slot = names.finder().find(name);
  if (slot) {
    states_[slot->column] = kFound;
    entries_[slot->column] = entry;
  } else if (!unknown_name_) {
    unknown_name_ = name.view();
  }
  return slot;
}

// A column that may be absent must not come out empty only because the record is another message,
// or has that name as the other of a feature and a feature list.
void Parser::check_absence(int index) const {
  const auto states = states_.begin(), end = states + schema_.columns.size();
  const auto is_absent = [](uint8_t state) { return state == kAbsent; };
  if (!index && std::all_of(states, end, is_absent) && is_other_message(record_)) throw Malformed();
  const Column& column = schema_.columns[index];
  if (!column.is_list && !has_lists_) return;
  const NameTable::Finder others = (column.is_list ? schema_.features : schema_.lists).finder();
  for_each_map(record_, [&](bool is_list, Span map) {
    if (is_list == column.is_list) return;
    for_each_message(map, 1, [&](Span entry) {
      const Span name = key_of(entry);
      if (name.view() == column.name && !others.find(name))
        throw Mismatch{Mismatch::kMissing, index};
    });
  });
}

void Parser::store(int index) {
  const Column& column = schema_.columns[index];
  const bool found = states_[index] == kFound;
  if (!found) check_absence(index);
  const Span entry = found ? entries_[index] : Span{};
  Span rest = entry, value;
  if (found) take_usual(rest, 1, value);  // the name
  const bool usual = found && is_only(rest, 2, value);
  if (!column.is_list) {
    if (column.is_scalar()) {  // its rows are placed by position, not appended
      batch_[index].values.truncate(0);
      batch_[index].values.commit(rows_ * column.value_size());
    }
    if (usual && store_usual(index, value, -1)) return;
    return store_feature(index, Feature::of_entry(entry), -1);
  }

  if (!found && !column.optional) throw Mismatch{Mismatch::kMissing, index};
  int64_t timesteps = 0;
  const auto store_timestep = [&](Span timestep) {
    const bool stored = store_usual(index, timestep, timesteps);
    if (!stored) store_feature(index, Feature::of_timestep(timestep), timesteps);
    ++timesteps;
    return stored;
  };
  if (usual) {
    Buffer& values = batch_[index].values;
    const bool floats = !column.variable && column.kind == kFloat;
    if (!column.variable && column.kind == kInt64 && column.width == 1)
      timesteps = take_single_integers(value, values);
    for (Span timestep, before = value; take_usual(value, 1, timestep); before = value) {
      if (store_timestep(timestep) && floats)
        timesteps +=
            take_floats_like({before.begin, timestep.end}, 4 * column.width, value, values);
    }
    for_each_message(value, 1, store_timestep);
  } else {
    for_each_timestep(entry, store_timestep);
  }
  Buffer& offsets = batch_[index].timesteps;
  offsets.push(last_of(offsets) + timesteps);
}

// Stores a Feature that is one list in its usual form, and does nothing with any other.
inline bool Parser::store_usual(int index, Span feature, int64_t timestep) {
  const Kind kind = schema_.columns[index].kind;
  ColumnData& data = batch_[index];
  const size_t before = data.values.size();
  Span list, run;
  if (!is_only(feature, kind, list)) return false;
  if (schema_.columns[index].vocabulary) {
    if (!is_only(list, 1, run)) return false;
    store_word(index, run, timestep);
    count_in(index, 1, timestep);
    return true;
  }
  if (kind == kBytes) {
    const size_t ends_before = data.ends.size();
    for (take_words(list, data); take_usual(list, 1, run); take_words(list, data)) {
      data.values.append(run);
      data.ends.push(static_cast<int64_t>(data.values.size()));
    }
    if (!list.empty()) return data.values.truncate(before), data.ends.truncate(ends_before), false;
    count_in(index, (data.ends.size() - ends_before) / 8, timestep);
    return true;
  }
  if (!is_only(list, 1, run) || (kind == kFloat && run.size() % 4)) return false;
  if (kind == kFloat) {
    data.values.append(run);
    count_in(index, run.size() / 4, timestep);
    return true;
  }
  const uint64_t word = load<uint64_t>(run.begin), ends = ~word & kContinuationBits;
  if (ends && static_cast<size_t>(__builtin_ctzll(ends)) + 1 == 8 * run.size()) {
    data.values.push(static_cast<int64_t>(join_groups(word & (ends ^ (ends - 1)))));
  } else {
    append_varints(run, data.values);
  }
  count_in(index, (data.values.size() - before) / 8, timestep);
  return true;
}

void Parser::store_feature(int index, const Feature& feature, int64_t timestep) {
  const Column& column = schema_.columns[index];
  ColumnData& data = batch_[index];
  if (feature.kind() == kNoKind && !column.variable) {
    if (!column.fallback) throw Mismatch{Mismatch::kMissing, index, kNoKind, 0, timestep};
    const auto* fallback = reinterpret_cast<const uint8_t*>(column.fallback->data());
    const Span serialized{fallback, fallback + column.fallback->size() - kSlack};
    if (!column.vocabulary) return store_feature(index, Feature::of_timestep(serialized), timestep);
    return count_in(index, Feature::of_timestep(serialized).append_to(data.values, data.ends), timestep);
  }
  if (feature.kind() != kNoKind && feature.kind() != column.kind)
    throw Mismatch{Mismatch::kWrongKind, index, feature.kind(), feature.count(), timestep};

  if (column.vocabulary) {
    const size_t before = data.values.size();
    feature.for_each_run([&](const Field& run) { store_word(index, run.bytes, timestep); });
    return count_in(index, (data.values.size() - before) / 8, timestep);
  }
  count_in(index, feature.append_to(data.values, data.ends), timestep);
}

inline void Parser::store_word(int index, Span word, int64_t timestep) {
  const int64_t number = schema_.columns[index].vocabulary->number_of(word);
  if (number == Vocabulary::kUnknown)
    throw Mismatch{Mismatch::kUnknownWord, index, kBytes, 1, timestep, std::string(word.view())};
  batch_[index].values.push(number);
}

inline void Parser::count_in(int index, int64_t values, int64_t timestep) {
  const Column& column = schema_.columns[index];
  const int64_t items = !column.variable ? 1 : column.width > 1 ? values / column.width : values;
  if (values != items * column.width)
    throw Mismatch{Mismatch::kWrongCount, index, column.kind, values, timestep};
  if (Buffer& offsets = batch_[index].offsets; column.variable)
    offsets.push(last_of(offsets) + items);
}

}  // namespace tf2torch
