#include "inflate/cursor.h"

#include <algorithm>

#include "inflate/checksums.h"
#include "read/framing.h"

namespace tf2torch {
namespace {

// Both stay in a core's cache.
constexpr size_t kInputBytes = 64 << 10, kOutputBytes = 192 << 10;
constexpr size_t kLeastOutput = 8 << 10;

}  // namespace

Cursor::Cursor(FileTable& files, int64_t file, const EntryPoint& entry) : Cursor(files, file) {
  if (entry.history > sizeof entry.window || entry.bit <= 0 || entry.distance < 0) throw Irregular();
  bit_ = entry.bit, is_in_member_ = true, is_zlib_ = entry.is_zlib;
  checksum_ = entry.checksum, member_size_ = entry.size;
  output_.append(entry.window, used_ = filled_ = entry.history);
  offset_ = entry.offset - entry.distance;
  pass(entry.distance, [](Span) {});
  record_ = entry.record;
}

Cursor Cursor::parked() const {
  Cursor copy(*files_, file_);
  copy.record_ = record_, copy.offset_ = offset_, copy.frame_end_ = frame_end_, copy.bit_ = bit_;
  copy.inflater_ = inflater_, copy.is_in_member_ = is_in_member_, copy.is_zlib_ = is_zlib_;
  copy.checksum_ = checksum_, copy.member_size_ = member_size_;
  const size_t first = std::min(used_, std::max(history_ + Inflater::kWindow, filled_) - Inflater::kWindow);
  if (filled_) copy.output_.append(output_.data() + first, filled_ - first);
  copy.history_ = std::max(history_, first) - first;
  copy.used_ = used_ - first, copy.filled_ = filled_ - first;
  return copy;
}

size_t Cursor::next_size() {
  while (filled_ - used_ < kHeaderSize) {
    if (inflate_more()) continue;
    if (used_ < filled_) throw Irregular();
    return 0;
  }
  const uint8_t* header = output_.data() + used_;
  if (!header_is_valid(header) || load<uint64_t>(header) > kMaxPayload) throw Irregular();
  return load<uint64_t>(header) + kFrameOverhead;
}

// False if the file has ended. Less than a header may be unused.
bool Cursor::inflate_more() {
  make_room();
  const size_t before = filled_;
  const size_t limit = filled_ + std::clamp<double>(expected_, kLeastOutput, kOutputBytes - filled_);
  while (filled_ == before) {
    if (!is_in_member_ && !begin_member()) return false;
    if (is_at_edge_ && wants_entry) note_entry();
    load_input();
    const int64_t left = files_->size_of(file_) - input_start_;
    const size_t in_limit = left > int64_t(input_.size()) ? input_.size() - Inflater::kInputMargin : left;
    uint8_t* const out = output_.data();
    Inflater::Buffers buffers{input_.data(),  size_t(bit_ - 8 * input_start_), in_limit,
                              out + history_, out + filled_,                   out + limit};
    const Inflater::Status status = inflater_.run(buffers);
    bit_ = 8 * input_start_ + buffers.bit;
    // Even a sound block must be followed by a trailer.
    if (status == Inflater::kDamaged || bit_ / 8 >= files_->size_of(file_)) throw Irregular();
    const Span made{out + filled_, buffers.out};
    checksum_ = is_zlib_ ? adler32(made, checksum_) : crc32(made, checksum_);
    member_size_ += made.size(), filled_ += made.size(), expected_ -= made.size();
    is_at_edge_ = status == Inflater::kBlockEnded;
    if (status == Inflater::kStreamEnded) end_member();
  }
  return true;
}

void Cursor::make_room() {
  output_.truncate(0);
  output_.commit(filled_);
  if (filled_ + kLeastOutput > kOutputBytes / 2 + Inflater::kWindow) {
    const size_t first = filled_ - Inflater::kWindow;
    std::memmove(output_.data(), output_.data() + first, Inflater::kWindow);
    history_ = std::max(history_, first) - first, used_ -= first, filled_ -= first;
    output_.truncate(filled_);
  }
  output_.reserve(kOutputBytes + Inflater::kOutputMargin - filled_);
}

// Afterwards there is more than kInputMargin from `bit_` on, or else all that is left.
void Cursor::load_input() {
  const int64_t at = bit_ / 8, size = files_->size_of(file_), end = input_start_ + input_.size();
  if (at >= size) throw Irregular();
  if (input_.data() && (end == size || at + 2 * int64_t(Inflater::kInputMargin) <= end)) return;
  const size_t count = std::min<int64_t>(kInputBytes, size - at);
  input_.truncate(0);
  uint8_t* const bytes = input_.reserve(count + Inflater::kInputMargin);
  files_->read(file_, input_start_ = at, bytes, count);
  std::memset(bytes + count, 0, Inflater::kInputMargin);
  input_.commit(count);
}

uint8_t Cursor::take_byte() {
  load_input();
  return input_.data()[(bit_ += 8) / 8 - 1 - input_start_];
}

uint32_t Cursor::take_number(int bytes) {
  uint32_t number = 0;
  for (int i = 0; i < bytes; ++i) number |= uint32_t{take_byte()} << 8 * i;
  return number;
}

// False if nothing follows but the zeros with which tar and tape pad a file.
bool Cursor::begin_member() {
  const bool is_first = !bit_;
  uint8_t first = 0;
  while (!first) {
    if (bit_ / 8 == files_->size_of(file_)) return false;
    if (!(first = take_byte()) && is_first) throw Irregular();
  }
  const uint8_t second = take_byte();
  if (is_first) is_zlib_ = first != 0x1f;
  if (is_zlib_) {
    constexpr int kHasDictionary = 0x20;
    if ((first & 0x8f) != 8 || (first << 8 | second) % 31 || second & kHasDictionary) throw Irregular();
  } else {
    enum { kHasChecksum = 2, kHasExtra = 4, kHasName = 8, kHasComment = 16, kReserved = 0xe0 };
    if (first != 0x1f || second != 0x8b || take_byte() != 8) throw Irregular();
    const uint8_t flags = take_byte();
    if (flags & kReserved) throw Irregular();
    bit_ += 8 * 6;  // a time, and words on how it was made
    if (flags & kHasExtra) {
      const int64_t size = take_number(2);
      bit_ += 8 * size;
    }
    for (const int text : {kHasName, kHasComment})
      while (flags & text && take_byte()) continue;
    if (flags & kHasChecksum) take_number(2);
  }
  checksum_ = is_zlib_, member_size_ = 0, history_ = filled_;
  return is_in_member_ = is_at_edge_ = true;
}

void Cursor::end_member() {
  bit_ = (bit_ + 7) / 8 * 8;
  const uint32_t stored = take_number(4);
  if (is_zlib_ ? __builtin_bswap32(stored) != checksum_ : stored != checksum_ || take_number(4) != member_size_)
    throw Irregular();
  is_in_member_ = false;
}

// Only where the next frame's start is known, which it is not within a header.
void Cursor::note_entry() {
  if (used_ < filled_) return;
  EntryPoint* const entry = wants_entry(bit_, offset_);
  if (!entry) return;
  const bool is_within = frame_end_ > offset_;
  const auto history = static_cast<uint32_t>(std::min(filled_ - history_, Inflater::kWindow));
  const int64_t next = is_within ? frame_end_ : offset_;
  *entry = {bit_, record_ + is_within, next, next - offset_, checksum_, member_size_, is_zlib_, history, {}};
  std::memcpy(entry->window, output_.data() + filled_ - history, history);
}

}  // namespace tf2torch
