#include "common/records/run_writer.h"

#include <fcntl.h>

#include <condition_variable>
#include <cstdio>
#include <deque>
#include <mutex>
#include <thread>
#include <utility>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/records/run_files.h"

namespace rankwatch {

void create_run_directory(const std::string& directory, const Manifest& manifest) {
  const auto cannot_make = [&] {
    return Error{"cannot make the run directory " + directory + ": " + errno_text(), "choose another place with --out"};
  };
  if (!make_directories(directory, 0700)) throw cannot_make();
  const auto file = open_file(directory + "/" + kManifestFile, O_WRONLY | O_CREAT | O_EXCL);
  if (!file && errno == EEXIST) throw Error{directory + " already holds a run", "choose another --out, or remove it"};
  if (!file || !write_all(file.get(), stored_form(manifest)) || !make_directories(directory + "/logs", 0700) ||
      !make_directories(directory + "/blobs", 0700) ||
      !open_file(directory + "/" + kEventsFile, O_WRONLY | O_CREAT | O_TRUNC)) {
    throw cannot_make();
  }
}

void archive_attempt(const std::string& directory, const Manifest& manifest) {
  const auto archive = directory + "/attempts/" + std::to_string(manifest.attempts.size());
  if (!make_directories(archive, 0700)) throw os_error("cannot make " + archive);
  // The manifest is copied, so that the directory is a run at every moment.
  if (!file_exists(archive + "/" + kManifestFile))
    replace_file(archive + "/" + kManifestFile, read_file(directory + "/" + kManifestFile).value_or(""));
  for (const std::string name : {kEventsFile, "logs", "blobs", "profiles", kReportFile, kRetryFile}) {
    const auto target = join({archive, name}, "/");
    if (!file_exists(target) && ::rename(join({directory, name}, "/").c_str(), target.c_str()) != 0 && errno != ENOENT)
      throw os_error("cannot move " + name);
    if (name == kEventsFile) replace_file(directory + "/" + kEventsFile, "");
  }
  replace_file(directory + "/" + kManifestFile, stored_form(manifest));
  if (!make_directories(directory + "/blobs", 0700)) throw os_error("cannot write to " + directory);
}

class RunWriter::Worker {
 public:
  struct Write {
    StoredFile file;
    bool append = false;
    std::function<void()> on_reached;  // in place of a file
  };

  Worker(RunFiles files, std::function<void(std::string)> on_failure, std::function<void()> prepare)
      : files_{std::move(files)}, on_failure_{std::move(on_failure)}, prepare_{std::move(prepare)} {}

  void add(Write write) {
    const std::scoped_lock lock{mutex_};
    backlog_ += write.file.content.size();
    queue_.push_back(std::move(write));
    changed_.notify_all();
  }

  void close() {
    const std::scoped_lock lock{mutex_};
    closed_ = true;
    changed_.notify_all();
  }

  std::size_t backlog() {
    const std::scoped_lock lock{mutex_};
    return backlog_;
  }

  bool flush(Millis timeout) {
    std::unique_lock lock{mutex_};
    for (const int before = retries_; !queue_.empty();) {
      if (retries_ > before + 1 || changed_.wait_for(lock, timeout) == std::cv_status::timeout) return false;
    }
    return true;
  }

  void run() {
    std::unique_lock lock{mutex_};
    while (true) {
      changed_.wait(lock, [this] { return closed_ || !queue_.empty(); });
      if (queue_.empty()) return;
      const auto& write = queue_.front();  // a deque's elements stay put while others are appended
      lock.unlock();
      const bool is_written = perform(write);
      lock.lock();
      if (!is_written && !closed_ && backlog_ <= kMostHeld) {
        ++retries_;
        changed_.notify_all();
        changed_.wait_for(lock, kRetryInterval, [this] { return closed_; });
        continue;
      }
      if (!is_written && !std::exchange(has_dropped_, true) && !closed_)
        on_failure_("the disk still takes nothing, and the run's record will have gaps");
      backlog_ -= write.file.content.size();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

 private:
  static constexpr std::size_t kMostHeld = 32 << 20;  // while the disk is full
  static constexpr Millis kRetryInterval = 200ms;

  bool perform(const Write& write) {
    if (write.on_reached) {
      write.on_reached();
      return true;
    }
    bool is_written = false;
    try {
      if (prepare_) prepare_();
      if (!has_taken_stock_) files_.take_stock();
      has_taken_stock_ = true;
      write.append ? files_.append(write.file) : files_.replace(write.file);
      is_written = true;
      files_.make_room();
    } catch (const std::exception& error) {
      if (!std::exchange(has_failed_, true))
        on_failure_(std::string{error.what()} + "; the job goes on, and up to 32 MiB of its record wait for room");
    }
    return is_written;
  }

  RunFiles files_;
  std::function<void(std::string)> on_failure_;
  std::function<void()> prepare_;
  bool has_taken_stock_ = false;
  bool has_failed_ = false;
  bool has_dropped_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Write> queue_;
  std::size_t backlog_ = 0;
  int retries_ = 0;
  bool closed_ = false;
};

RunWriter::RunWriter(std::string directory, const Manifest& manifest, std::function<void(std::string)> on_failure,
                     std::function<void()> prepare)
    : worker_{std::make_shared<Worker>(RunFiles{std::move(directory), manifest}, std::move(on_failure),
                                       std::move(prepare))} {
  std::thread{[worker = worker_] { worker->run(); }}.detach();
}

RunWriter::~RunWriter() { worker_->close(); }

void RunWriter::append(const Record& record) {
  auto stored = stored_form(record);
  for (auto& blob : stored.blobs) replace(std::move(blob));
  worker_->add({.file = {.path = kEventsFile, .content = std::move(stored.line)}, .append = true});
}

void RunWriter::append_to(std::string path, std::string bytes) {
  worker_->add({.file = {.path = std::move(path), .content = std::move(bytes)}, .append = true});
}

void RunWriter::replace(StoredFile file) { worker_->add({.file = std::move(file)}); }

void RunWriter::when_written(std::function<void()> callback) { worker_->add({.on_reached = std::move(callback)}); }

std::size_t RunWriter::backlog() const { return worker_->backlog(); }

bool RunWriter::flush(Millis timeout) const { return worker_->flush(timeout); }

}  // namespace rankwatch
