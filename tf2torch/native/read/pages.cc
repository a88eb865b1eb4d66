#include "read/pages.h"

#include <algorithm>

#include "read/framing.h"

namespace tf2torch {

Run PageReader::place_of(int64_t file, int64_t record, int64_t records) {
  const int64_t page = record / Pages::kPage, within = record % Pages::kPage;
  if (file != file_ || page != page_) load(file, page, std::min(Pages::kPage, records - page * Pages::kPage));
  return {file, offsets_[within], offsets_[within + 1] - offsets_[within]};
}

void PageReader::load(int64_t file, int64_t page, int64_t count) {
  const Pages::Body& body = pages_.bodies[file];
  const uint64_t mark = uint64_t(body.first_mark) + page;
  file_ = -1;
  if (uint64_t(body.index) >= pages_.indexes->files()->size() || body.first_mark < 0 ||
      mark + 1 >= pages_.mark_count || uint64_t(body.offset | pages_.marks[mark]) >> 62)
    throw FileError{file, 0};
  uint32_t sizes[Pages::kPage];
  pages_.indexes->read(body.index, body.offset + page * sizeof sizes, reinterpret_cast<uint8_t*>(sizes),
                       count * sizeof *sizes);
  bool is_in_range = true;
  offsets_[0] = pages_.marks[mark];
  for (int64_t i = 0; i < count; ++i) {
    is_in_range &= sizes[i] >= kFrameOverhead && sizes[i] <= kMaxPayload + kFrameOverhead;
    offsets_[i + 1] = offsets_[i] + sizes[i];
  }
  if (!is_in_range || offsets_[count] != pages_.marks[mark + 1]) throw FileError{file, 0};
  file_ = file, page_ = page;
}

}  // namespace tf2torch
