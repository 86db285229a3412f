#include "common/base/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <memory>

#include "common/base/error.h"

namespace rankwatch {

UniqueFd open_file(const std::string& path, int flags) {
  return UniqueFd{::open(path.c_str(), flags | O_CLOEXEC, 0600)};
}

std::optional<std::string> read_file(const std::string& path, std::size_t limit) {
  const auto file = open_file(path, O_RDONLY);
  return file ? read_to_end(file.get(), limit) : std::nullopt;
}

std::optional<std::string> read_to_end(int fd, std::size_t limit) {
  std::string content;
  std::array<char, 65536> buffer;
  while (content.size() < limit) {
    const auto count = ::read(fd, buffer.data(), std::min(buffer.size(), limit - content.size()));
    if (count == 0) break;
    if (count > 0) content.append(buffer.data(), count);
    if (count < 0 && errno != EINTR) return std::nullopt;
  }
  return content;
}

std::string read_at(int fd, std::uint64_t offset, std::size_t length) {
  std::string bytes(length, '\0');
  bytes.resize(std::max<ssize_t>(::pread(fd, bytes.data(), length, static_cast<off_t>(offset)), 0));
  return bytes;
}

std::optional<std::string> read_some(int fd, std::size_t limit) {
  std::array<char, 262144> buffer;
  const auto count = ::read(fd, buffer.data(), std::min(limit, buffer.size()));
  if (count < 0 && (errno == EAGAIN || errno == EINTR)) return std::nullopt;
  return std::string(buffer.data(), std::max<ssize_t>(count, 0));
}

bool await_readable(int fd, Millis timeout) {
  pollfd readable{.fd = fd, .events = POLLIN};
  return ::poll(&readable, 1, static_cast<int>(std::clamp<Millis::rep>(timeout.count(), 0, INT_MAX))) > 0;
}

bool write_all(int fd, std::string_view bytes) {
  while (!bytes.empty()) {
    const auto count = ::write(fd, bytes.data(), bytes.size());
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN) {
      pollfd writable{.fd = fd, .events = POLLOUT, .revents = 0};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return false;
    }
  }
  return true;
}

void replace_file(const std::string& path, std::string_view content) {
  replace_file(path, [&](const WritePiece& write) { write(content); });
}

void replace_file(const std::string& path, const std::function<void(const WritePiece&)>& produce) {
  const auto require = [&](bool is_well) {
    if (is_well) return;
    const int code = errno;
    throw os_error("cannot write " + path, code);
  };
  const auto draft = path + "." + std::to_string(::getpid()) + ".part";
  const auto file = open_file(draft, O_WRONLY | O_CREAT | O_TRUNC);
  try {
    require(static_cast<bool>(file));
    produce([&](std::string_view piece) { require(write_all(file.get(), piece)); });
    require(::rename(draft.c_str(), path.c_str()) == 0);
  } catch (...) {
    ::unlink(draft.c_str());
    throw;
  }
}

bool make_directories(const std::string& path, mode_t mode) {
  for (auto slash = path.find('/', 1); slash < path.size() - 1; slash = path.find('/', slash + 1)) {
    ::mkdir(path.substr(0, slash).c_str(), 0777);
  }
  return ::mkdir(path.c_str(), mode) == 0 || errno == EEXIST;
}

std::string read_link(const std::string& path) {
  std::array<char, PATH_MAX> target;
  const auto length = ::readlink(path.c_str(), target.data(), target.size());
  return length > 0 ? std::string(target.data(), length) : std::string{};
}

Strings list_directory(const std::string& path) {
  Strings names;
  const std::unique_ptr<DIR, int (*)(DIR*)> directory{::opendir(path.c_str()), ::closedir};
  while (const dirent* entry = directory ? ::readdir(directory.get()) : nullptr) {
    if (!is_one_of(entry->d_name, {".", ".."})) names.emplace_back(entry->d_name);
  }
  return names;
}

bool file_exists(const std::string& path) { return ::access(path.c_str(), F_OK) == 0; }

std::uint64_t file_size(const std::string& path) {
  struct stat status {};
  return ::stat(path.c_str(), &status) == 0 ? status.st_size : 0;
}

std::string working_directory() {
  std::array<char, PATH_MAX> path;
  if (::getcwd(path.data(), path.size()) == nullptr) throw os_error("cannot find the working directory");
  return path.data();
}

std::string absolute_path(const std::string& path) {
  return path.starts_with('/') ? path : working_directory() + "/" + path;
}

Pipe make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0) throw os_error("cannot make a pipe");
  return {.read_end = UniqueFd{ends[0]}, .write_end = UniqueFd{ends[1]}};
}

UniqueFd memory_file(std::string_view content) {
  UniqueFd file{::memfd_create("rankwatch", MFD_CLOEXEC)};
  if (!file || !write_all(file.get(), content)) throw os_error("cannot make a file in memory");
  ::lseek(file.get(), 0, SEEK_SET);
  return file;
}

UniqueFd duplicate(int fd) {
  UniqueFd copy{::fcntl(fd, F_DUPFD_CLOEXEC, 3)};
  if (!copy) throw os_error("cannot duplicate a file descriptor");
  return copy;
}

void set_non_blocking(int fd) { ::fcntl(fd, F_SETFL, ::fcntl(fd, F_GETFL) | O_NONBLOCK); }

void silence(int fd) {
  const int null = ::open("/dev/null", O_RDWR);
  if (null < 0 || null == fd) return;
  ::dup2(null, fd);
  ::close(null);
}

}  // namespace rankwatch
