#include "launcher/postmortem/log_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/strf.h"
#include "launcher/postmortem/archive_reader.h"

namespace rankwatch {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMostFiles = 200000;
constexpr std::string_view kTwoNulls{"\0\0", 2};  // UTF-16 text may start with one

Strings files_under(const Strings& paths) {
  Strings files;
  for (const auto& path : paths) {
    std::error_code error;
    if (path == "-" || !fs::is_directory(path, error)) {
      files.push_back(path);
      continue;
    }
    const auto first = std::ssize(files);
    for (fs::recursive_directory_iterator entry{path, fs::directory_options::skip_permission_denied, error}, end;
         entry != end && !error; entry.increment(error)) {
      std::error_code ignored;
      if (entry->path().filename().string().starts_with('.')) {
        entry.disable_recursion_pending();
      } else if (entry->is_regular_file(ignored)) {
        files.push_back(entry->path());
      }
      if (files.size() > kMostFiles) throw Error{strf("{} has over {} files", path, kMostFiles), "name the job's own"};
    }
    if (error) throw Error{strf("cannot read {}: {}", path, error.message())};
    if (std::ssize(files) == first) throw Error{path + " holds no file"};
    std::sort(files.begin() + first, files.end());
  }
  return files;
}

class Progress {
 public:
  explicit Progress(const Strings& files) {
    for (const auto& file : files) {
      std::error_code error;
      if (const auto size = fs::file_size(file, error); !error) total_ += static_cast<double>(size);
    }
  }

  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { draw(is_drawn_ ? "\r\x1b[K" : ""); }

  void show(std::int64_t of_file) {
    if (!is_terminal_ || monotonic_now() < next_) return;
    next_ = monotonic_now() + 100ms;
    const auto done = static_cast<double>(finished + of_file);
    const auto filled = static_cast<std::size_t>(30 * std::min(done / std::max(total_, 1.0), 1.0));
    draw(total_ > 0 ? strf("\r[{:30}] {:.0f} of {:.0f} MB", std::string(filled, '='), done / 1e6, total_ / 1e6)
                    : strf("\r{:.0f} MB", done / 1e6));
    is_drawn_ = true;
  }

  std::int64_t finished = 0;

 private:
  static void draw(const std::string& text) { static_cast<void>(write_all(STDERR_FILENO, text)); }

  double total_ = 0;
  bool is_terminal_ = ::isatty(STDERR_FILENO) != 0;
  bool is_drawn_ = false;
  Millis next_ = monotonic_now() + 300ms;
};

// Why it is of no use; empty if it was read.
std::string import_member(ArchiveReader& archive, const std::string& name, LogImporter& importer, Progress& progress) {
  std::string why = "empty";
  importer.begin_file(name);
  try {
    bool is_at_start = true;
    bool has_skipped = false;
    for (std::string_view bytes; !(bytes = archive.read()).empty(); progress.show(archive.consumed())) {
      // A log that was truncated while its writer had it open has null bytes in place of its old text.
      if (is_at_start && (bytes.starts_with(kTwoNulls) || has_skipped)) {
        bytes.remove_prefix(std::min(bytes.size(), bytes.find_first_not_of('\0')));
        has_skipped = true;
        if (bytes.empty()) continue;
      }
      is_at_start = false;
      if (!importer.add(bytes)) {
        why = "binary, not a log";
        break;
      }
      if (!trim(bytes).empty()) why.clear();
    }
  } catch (const Error&) {
    importer.end_file();
    throw;
  }
  importer.end_file();
  return why;
}

}  // namespace

void import_logs(const Strings& paths, LogImporter& importer) {
  const auto files = files_under(paths);
  Progress progress{files};
  Strings useless;
  bool has_text = false;
  for (const auto& path : files) {
    const auto file = path == "-" ? duplicate(STDIN_FILENO) : open_file(path, O_RDONLY);
    if (!file) throw os_error("cannot read " + path);
    const auto name = path == "-" ? "the standard input" : path;
    bool is_opened = false;
    try {
      ArchiveReader archive{file.get(), name};
      while (const auto member = archive.next()) {
        is_opened = true;
        const auto whole_name = member->empty() ? name : strf("{}/{}", name, *member);
        const auto why = import_member(archive, whole_name, importer, progress);
        if (!why.empty()) useless.push_back(strf("{} is {}", whole_name, why));
        has_text |= why.empty();
      }
      if (!is_opened) useless.push_back(name + " is empty");
      progress.finished += archive.consumed();
    } catch (const Error& error) {
      // What came before the damage still counts.
      is_opened ? importer.warn(error.what()) : useless.push_back(error.what());
      has_text |= is_opened;
    }
  }
  if (!has_text)
    throw Error{one_line(useless.front()) +
                (useless.size() > 1 ? strf(", and none of the other {} is a log either", useless.size() - 1) : "")};
  for (const auto& text : useless) {
    if (!text.ends_with(" is empty")) importer.warn(text);
  }
}

}  // namespace rankwatch
