// Blocking reads and writes of files and descriptors. Every descriptor made here is close-on-exec.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/duration.h"
#include "common/base/text.h"
#include "common/base/unique_fd.h"

namespace rankwatch {

// Closed, with errno set, on failure. New files are private to the user.
UniqueFd open_file(const std::string& path, int flags);

// Up to `limit` bytes; nothing, with errno set, on failure.
std::optional<std::string> read_file(const std::string& path, std::size_t limit = SIZE_MAX);
std::optional<std::string> read_to_end(int fd, std::size_t limit = SIZE_MAX);

// As many of the bytes as there are.
std::string read_at(int fd, std::uint64_t offset, std::size_t length);

// One read(2): empty at the end or on an error, nothing if it would block.
std::optional<std::string> read_some(int fd, std::size_t limit = 65536);

// Whether there is something to read, or the end, in that time.
bool await_readable(int fd, Millis timeout);

// Waits where `fd` is non-blocking. False, with errno set, on failure.
[[nodiscard]] bool write_all(int fd, std::string_view bytes);

// Readers see the old content or the new, never a part. Throws Error.
void replace_file(const std::string& path, std::string_view content);
// The same, with the content in pieces.
using WritePiece = std::function<void(std::string_view)>;
void replace_file(const std::string& path, const std::function<void(const WritePiece&)>& produce);

// Like `mkdir -p`; the last component gets `mode`. False, with errno set, on failure.
[[nodiscard]] bool make_directories(const std::string& path, mode_t mode);

// Empty on failure.
std::string read_link(const std::string& path);
Strings list_directory(const std::string& path);

bool file_exists(const std::string& path);
// 0 if there is no such file.
std::uint64_t file_size(const std::string& path);
std::string working_directory();
std::string absolute_path(const std::string& path);

struct Pipe {
  UniqueFd read_end;
  UniqueFd write_end;
};
Pipe make_pipe();

// A nameless file in memory, positioned at its start.
UniqueFd memory_file(std::string_view content);

UniqueFd duplicate(int fd);
void set_non_blocking(int fd);

// Points a standard descriptor at /dev/null.
void silence(int fd);

}  // namespace rankwatch
