#include "common/records/stored_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::string_view kNote = "[rankwatch: cut to fit --max-size; the output goes on at byte ";
constexpr std::size_t kLongestLine = 4096;

std::uint64_t size_of(const UniqueFd& file) { return file ? std::max<off_t>(::lseek(file.get(), 0, SEEK_END), 0) : 0; }

}  // namespace

void cut_log(const std::string& path, std::uint64_t kept) {
  const StoredLog log{path};
  const auto head = open_file(path, O_RDWR);
  if (!head || log.end() < 2 * (kept + kLongestLine)) return;
  const auto line_after = [&](std::uint64_t offset) { return offset + log.text(offset, kLongestLine).find('\n') + 1; };
  const auto head_size = size_of(head) > kept + kLongestLine ? line_after(kept) : size_of(head);
  auto offset = line_after(log.end() - kept);
  auto bytes = log.read(offset);
  if (bytes.starts_with(kNote)) bytes = log.read(offset);
  replace_file(tail_of(path), [&](const WritePiece& write) {
    write(strf("{}{}]\n", kNote, offset - bytes.size()));
    for (; !bytes.empty(); bytes = log.read(offset)) write(bytes);
  });
  if (::ftruncate(head.get(), static_cast<off_t>(head_size)) != 0) throw os_error("cannot cut " + path);
}

StoredLog::StoredLog(const std::string& path) : head_{open_file(path, O_RDONLY)} {
  if (!head_ && errno != ENOENT) throw os_error("cannot read " + path);
  tail_ = open_file(tail_of(path), O_RDONLY);
  const auto start = tail_ ? read_at(tail_.get(), 0, 2 * kNote.size()) : "";
  if (!start.starts_with(kNote)) return;
  note_ = start.substr(0, start.find('\n') + 1);
  tail_offset_ = parse_number<std::int64_t>(start.substr(kNote.size(), start.find(']') - kNote.size())).value_or(-1);
}

std::uint64_t StoredLog::end() const {
  return tail_offset_ == UINT64_MAX ? size_of(head_) : tail_offset_ + size_of(tail_) - note_.size();
}

std::string StoredLog::read(std::uint64_t& offset, std::size_t most) const {
  const bool is_in_tail = offset >= tail_offset_;
  auto bytes = is_in_tail ? read_at(tail_.get(), offset - tail_offset_ + note_.size(), most)
               : head_    ? read_at(head_.get(), offset, std::min<std::uint64_t>(most, tail_offset_ - offset))
                          : "";
  offset += bytes.size();
  if (!bytes.empty() || is_in_tail || tail_offset_ == UINT64_MAX) return bytes;
  offset = tail_offset_;
  return note_;
}

std::string StoredLog::text(std::uint64_t offset, std::size_t most) const {
  std::string text;
  for (std::string bytes;
       text.size() < most && !(bytes = read(offset, std::min<std::size_t>(most - text.size(), 1 << 20))).empty();)
    text += bytes;
  return text;
}

}  // namespace rankwatch
