// Which optional instructions this process may use.
#pragma once

#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "tf2torch needs a little-endian CPU");

namespace tf2torch::cpu {

// Lets tests run the portable code on a machine that would never choose it.
inline std::atomic<bool> portable_only{false};

inline bool has_crc32c() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("sse4.2");
#elif defined(__aarch64__) && defined(__linux__)
  static const bool found = getauxval(AT_HWCAP) & HWCAP_CRC32;
#elif defined(__aarch64__) && defined(__APPLE__)
  constexpr bool found = true;
#else
  constexpr bool found = false;
#endif
  return found && !portable_only.load(std::memory_order_relaxed);
}

inline bool has_avx2() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("avx2");
#else
  constexpr bool found = false;
#endif
  return found && !portable_only.load(std::memory_order_relaxed);
}

inline bool has_bmi2() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("bmi2");
#else
  constexpr bool found = false;
#endif
  return found && !portable_only.load(std::memory_order_relaxed);
}

inline bool has_carryless_multiply() {
#if defined(__x86_64__)
  static const bool found = __builtin_cpu_supports("pclmul");
#else
  constexpr bool found = false;
#endif
  return found && !portable_only.load(std::memory_order_relaxed);
}

inline bool has_fast_pext() {
#if defined(__x86_64__)
  // AMD emulated PEXT in microcode until Zen 3, which is slower than doing without.
  static const bool found = __builtin_cpu_supports("bmi2") && !__builtin_cpu_is("amdfam15h") &&
                            !__builtin_cpu_is("amdfam17h");
#else
  constexpr bool found = false;
#endif
  return found && has_avx2();
}

}  // namespace tf2torch::cpu
