#include "launcher/postmortem/archive_reader.h"

#include <archive.h>
#include <archive_entry.h>
#include <unistd.h>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kChunk = 128 << 10;

archive* as_archive(const std::shared_ptr<void>& handle) { return static_cast<archive*>(handle.get()); }

}  // namespace

ArchiveReader::ArchiveReader(int fd, std::string name)
    : fd_{fd}, start_{::lseek(fd, 0, SEEK_CUR)}, name_{std::move(name)}, buffer_(kChunk, '\0') {
  open(true);
}

void ArchiveReader::open(bool may_be_tar) {
  handle_ = {archive_read_new(), [](void* handle) { archive_read_free(static_cast<archive*>(handle)); }};
  for (const auto support :
       {archive_read_support_filter_gzip, archive_read_support_filter_zstd, archive_read_support_filter_xz,
        archive_read_support_filter_bzip2, archive_read_support_format_zip, archive_read_support_format_empty,
        archive_read_support_format_raw})
    support(as_archive(handle_));
  if (may_be_tar) archive_read_support_format_tar(as_archive(handle_));
  if (archive_read_open_fd(as_archive(handle_), fd_, kChunk) != ARCHIVE_OK) fail();
}

void ArchiveReader::fail() const {
  const char* why = archive_error_string(as_archive(handle_));
  throw Error{strf("{} cannot be read to its end: {}", name_, why != nullptr ? why : "it is damaged")};
}

std::optional<std::string> ArchiveReader::next() {
  while (true) {
    archive_entry* entry = nullptr;
    const int status = archive_read_next_header(as_archive(handle_), &entry);
    // A log that was truncated while its writer had it open starts with null bytes, and so does an empty tar file.
    const bool is_tar = (archive_format(as_archive(handle_)) & ARCHIVE_FORMAT_BASE_MASK) == ARCHIVE_FORMAT_TAR;
    if (status == ARCHIVE_EOF && is_tar && archive_file_count(as_archive(handle_)) == 0) {
      if (start_ < 0 || ::lseek(fd_, start_, SEEK_SET) < 0)
        throw Error{name_ + " starts with null bytes, which can be skipped only in a file; name the file instead"};
      open(false);
      continue;
    }
    if (status == ARCHIVE_EOF) return std::nullopt;
    if (status < ARCHIVE_WARN || status == ARCHIVE_RETRY) fail();
    if (archive_format(as_archive(handle_)) == ARCHIVE_FORMAT_RAW) return "";
    if (archive_entry_filetype(entry) != AE_IFREG) continue;
    // libarchive gives no name for a member of a zip file if the C locale cannot spell it.
    const char* path = archive_entry_pathname(entry);
    return path != nullptr ? path : strf("member-{}", archive_file_count(as_archive(handle_)));
  }
}

std::string_view ArchiveReader::read() {
  if (produced_ > (1 << 30) && produced_ / 1000 > consumed())
    throw Error{
        strf("{} is cut off after {} MiB: it unpacks to over a thousand times its size", name_, produced_ >> 20)};
  const auto count = archive_read_data(as_archive(handle_), buffer_.data(), buffer_.size());
  if (count < 0) fail();
  produced_ += count;
  return {buffer_.data(), static_cast<std::size_t>(count)};
}

std::int64_t ArchiveReader::consumed() const { return archive_filter_bytes(as_archive(handle_), -1); }

}  // namespace rankwatch
