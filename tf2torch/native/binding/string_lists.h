// Turns a column of byte strings into Python lists.
#pragma once

#include <algorithm>

#include "binding.h"

namespace tf2torch {

// Categories and words repeat, and sharing one object is far cheaper than making and freeing
// another. Guarded by the GIL.
class RecentStrings {
 public:
  // Puts new references to the `count` strings between ends[0], ends[1], ... into `out`, which
  // starts as nulls. Needs 16 readable bytes after the last.
  void fill(const uint8_t* values, const int64_t* ends, size_t count, PyObject** out) {
    // A lookup is three loads in a chain. A loop for each lets their cache misses overlap.
    constexpr size_t kBlock = 128;
    for (size_t size; count; ends += size, out += size, count -= size) {
      size = std::min(count, kBlock);
      Key keys[kBlock];
      uint16_t places[kBlock];
      for (size_t i = 0; i < size; ++i) {
        keys[i] = key_of(values + ends[i], ends[i + 1] - ends[i]);
        places[i] = slots_[slot_of(keys[i])];
        __builtin_prefetch(&entries_[places[i]]);
      }
      uint8_t missed[kBlock];
      size_t misses = 0;
      for (size_t i = 0; i < size; ++i) {
        const Entry& entry = entries_[places[i]];
        out[i] = entry.object;
        __builtin_prefetch(entry.object, 1);
        missed[misses] = static_cast<uint8_t>(i);
        misses += !(entry.key == keys[i]);
      }
      for (size_t i = 0; i < misses; ++i) out[missed[i]] = nullptr;
      for (size_t i = 0; i < size; ++i) Py_XINCREF(out[i]);
      for (size_t i = 0; i < misses; ++i) {
        const size_t at = missed[i];
        out[at] = find_or_make(keys[at], values + ends[at], ends[at + 1] - ends[at]);
      }
    }
  }

 private:
  static constexpr size_t kLongest = 15, kMostEntries = 1 << 14;
  static constexpr int kMostProbes = 8;

  // The first 15 bytes, and the size up to 16. No entry has the key of a longer string.
  struct Key {
    uint64_t low, high;
    bool operator==(const Key& other) const { return !((low ^ other.low) | (high ^ other.high)); }
  };
  struct Entry {
    Key key = {0, UINT64_MAX};
    PyObject* object = nullptr;
  };

  static Key key_of(const uint8_t* data, size_t size) {
    static constexpr uint8_t kMask[32] = {255, 255, 255, 255, 255, 255, 255, 255,
                                          255, 255, 255, 255, 255, 255, 255};
    const uint8_t* mask = kMask + kLongest - std::min(size, kLongest);
    return {load<uint64_t>(data) & load<uint64_t>(mask),
            (load<uint64_t>(data + 8) & load<uint64_t>(mask + 8)) |
                uint64_t{std::min(size, kLongest + 1)} << 56};
  }

  static uint16_t slot_of(Key key) {
    return ((key.low ^ key.high * 0xff51afd7ed558ccd) * 0x9e3779b97f4a7c15) >> 48;
  }

  PyObject* find_or_make(Key key, const uint8_t* data, size_t size) {
    uint16_t slot = slot_of(key);
    const bool fits = size <= kLongest;
    for (int probe = 0; fits && probe < kMostProbes && slots_[slot]; ++probe, ++slot)
      if (entries_[slots_[slot]].key == key) return Py_NewRef(entries_[slots_[slot]].object);
    PyObject* made = PyBytes_FromStringAndSize(reinterpret_cast<const char*>(data), size);
    if (!made) throw nb::python_error();
    if (!fits || slots_[slot]) return made;
    slots_[slot] = ++count_;
    entries_[count_] = {key, Py_NewRef(made)};
    // Starting afresh follows a changing vocabulary, with no bookkeeping on a hit.
    if (count_ == kMostEntries) {
      for (; count_; --count_) Py_DECREF(entries_[count_].object);
      std::fill(std::begin(slots_), std::end(slots_), 0);
    }
    return made;
  }

  uint16_t slots_[1 << 16] = {};  // places in `entries_`, whose first matches nothing
  Entry entries_[kMostEntries + 1];
  uint16_t count_ = 0;
};

inline nb::object new_string_list(size_t size) {
  nb::object list = nb::steal(PyList_New(size));
  if (!list) throw nb::python_error();
  PyObject_GC_UnTrack(list.ptr());  // strings are in no cycle, and walking them is costly
  return list;
}

// `ends` holds where each string ends, after a leading 0.
inline nb::object to_list(Buffer& values, const Buffer& ends) {
  static auto& recent = *new RecentStrings;  // never freed: Python may be gone by then
  values.reserve(16);
  const size_t count = ends.size() / 8 - 1;
  nb::object list = new_string_list(count);
  recent.fill(values.data(), reinterpret_cast<const int64_t*>(ends.data()), count,
              PySequence_Fast_ITEMS(list.ptr()));
  return list;
}

// The same strings, in a list for each row. `offsets` counts strings as `ends` counts bytes.
inline nb::object to_rows(Buffer& values, const Buffer& ends, const Buffer& offsets) {
  const nb::object all = to_list(values, ends);
  PyObject** items = PySequence_Fast_ITEMS(all.ptr());
  const auto* first = reinterpret_cast<const int64_t*>(offsets.data());
  nb::list rows;
  for (size_t i = 1; i < offsets.size() / 8; ++i) {
    const nb::object row = new_string_list(first[i] - first[i - 1]);
    // Moved rather than copied, which would touch each string twice more.
    std::swap_ranges(items + first[i - 1], items + first[i], PySequence_Fast_ITEMS(row.ptr()));
    rows.append(row);
  }
  Py_SET_SIZE(reinterpret_cast<PyVarObject*>(all.ptr()), 0);
  return rows;
}

}  // namespace tf2torch
