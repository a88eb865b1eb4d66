#include "parse/patterns.h"

#include <algorithm>

#include "base/cpu.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

namespace tf2torch {

Pattern::Pattern(const std::string& name, Kind kind, const Vocabulary* vocabulary)
    : is_float(kind == kFloat), vocabulary(vocabulary) {
  // A tag and a size each for the entry, its name, its Feature, the list and the packed values.
  constexpr size_t kTagsAndSizes = 10;
  if (name.size() + kTagsAndSizes > kBytes) return;
  // Each message ends with the entry, so the size at byte i is the entry's size plus 1 - i. That
  // term wraps on purpose: `matches` adds the entry's size modulo 256.
  const auto add_message = [&](int field) {
    expected[size++] = static_cast<uint8_t>(field << 3 | kDelimited);
    adds_size[size] = 0xff;
    expected[size] = static_cast<uint8_t>(1 - size);
    ++size;
  };
  add_message(1);  // the entry
  expected[size++] = 1 << 3 | kDelimited;
  expected[size++] = static_cast<uint8_t>(name.size());
  for (const char letter : name) expected[size++] = static_cast<uint8_t>(letter);
  add_message(2);     // its Feature
  add_message(kind);  // the list
  add_message(1);     // the packed values, or the word
  std::fill_n(is_compared, size, 0xff);
}

bool can_match_patterns() { return cpu::has_fast_pext(); }

#if defined(__x86_64__)
namespace {

// Whether the 32 bytes from `at` on are as they should be.
__attribute__((target("avx2"))) inline bool matches(const Pattern& pattern, const uint8_t* entry,
                                                    size_t at) {
  const auto vector = [at](const uint8_t* p) { return reinterpret_cast<const __m256i*>(p + at); };
  const __m256i sizes = _mm256_set1_epi8(static_cast<char>(entry[1])) & *vector(pattern.adds_size);
  const __m256i expected = _mm256_add_epi8(sizes, *vector(pattern.expected));
  return _mm256_testz_si256(expected ^ _mm256_loadu_si256(vector(entry)), *vector(pattern.is_compared));
}

}  // namespace

__attribute__((target("avx2,bmi,bmi2"))) const int* take_matching(Span& map, const Pattern* patterns,
                                                                 const int* next, ScalarRow into) {
  // Locals, which the compiler need not reload after each store.
  const uint8_t *p = map.begin, *const stop = map.end;
  const auto [columns, states, row] = into;
  for (ptrdiff_t column; (column = *next) >= 0; ++next) {
    const Pattern& pattern = patterns[column];
    // Two cases need no test of their own. If p[1] >= 0x80, which starts a longer varint, `size` is
    // at least 66. If the entry is shorter than the pattern, `size` wraps to nearly 2^64. Neither
    // passes the tests of a number's `size` below, which accept only 1 to 8.
    const size_t whole = p[1] + 2, head = pattern.size, size = whole - head;
    if (!head || whole > static_cast<size_t>(stop - p) || !matches(pattern, p, 0)) break;
    if (head > 32 && !matches(pattern, p, 32)) break;
    const uint64_t word = load<uint64_t>(p + head);
    if (pattern.is_float) {
      if (size != 4) break;
      std::memcpy(columns[column] + 4 * row, &word, 4);
    } else if (pattern.vocabulary) {
      if (p[1] >= 0x80 || whole < head) break;
      const int64_t number = pattern.vocabulary->number_of({p + head, p + whole});
      if (number == Vocabulary::kUnknown) break;
      std::memcpy(columns[column] + 8 * row, &number, 8);
    } else {
      const uint64_t ends = ~word & kContinuationBits;
      if (_tzcnt_u64(ends) + 1 != 8 * size) break;
      const uint64_t number = _pext_u64(word & _blsmsk_u64(ends), ~kContinuationBits);
      std::memcpy(columns[column] + 8 * row, &number, 8);
    }
    states[column] = ScalarRow::kStored;
    p += whole;
  }
  map.begin = p;
  return next;
}
#else
const int* take_matching(Span&, const Pattern*, const int* next, ScalarRow) { return next; }
#endif

}  // namespace tf2torch
