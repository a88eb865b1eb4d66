// Inflates raw deflate blocks (RFC 1951), a bufferful at a time.
//
// It is ours because a reader must be able to stop at a block's edge, be copied, and start again
// from a bit in the middle of a file, on a thread that has no Python.
#pragma once

#include <vector>

#include "base/bytes.h"

namespace tf2torch {

class Inflater {
 public:
  static constexpr size_t kWindow = 32 << 10;  // how far back a match can reach
  // How many bytes past their limits the input is read, and the output is written.
  static constexpr size_t kInputMargin = 1024, kOutputMargin = 320;

  enum Status { kAtLimit, kBlockEnded, kStreamEnded, kDamaged };

  struct Buffers {
    const uint8_t* in;
    size_t bit;              // the next one of `in`; it is moved on
    size_t in_limit;         // in bytes
    const uint8_t* history;  // the earliest byte that a match may copy
    uint8_t* out;            // is moved on
    const uint8_t* out_limit;
  };

  // Goes on until a block ends, or the input or the output has reached its limit.
  Status run(Buffers& buffers);

 private:
  // A Huffman code. Its first bits index `entries`, and longer codes go on in a second level.
  struct Table {
    std::vector<uint32_t> entries;
    uint32_t mask = 0;

    bool build(const uint8_t* lengths, size_t count, int most_bits, uint32_t (*meaning)(size_t));
  };
  class Bits;

  bool read_header(Bits& bits);
  bool read_codes(Bits& bits);
  Status copy_stored(Buffers& buffers);
  Status decode(Buffers& buffers) const;
  Status decode_with_bmi2(Buffers& buffers) const;

  enum { kBetweenBlocks, kStored, kCoded } state_ = kBetweenBlocks;
  bool is_last_block_ = false, has_fixed_codes_ = false;
  size_t stored_left_ = 0;
  Table symbols_, distances_;
};

}  // namespace tf2torch
