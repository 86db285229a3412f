#include "common/evidence/run_writer.h"

#include <fcntl.h>

#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

#include <cstdio>
#include "common/base/error.h"
#include "common/base/files.h"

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
  replace_file(archive + "/" + kManifestFile, read_file(directory + "/" + kManifestFile).value_or(""));
  for (const std::string name : {kEventsFile, "logs", "blobs", "profiles", kReportFile}) {
    if (::rename(join({directory, name}, "/").c_str(), join({archive, name}, "/").c_str()) != 0 && errno != ENOENT)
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
  };

  Worker(std::string directory, std::function<void(std::string)> on_failure)
      : directory_{std::move(directory)}, on_failure_{std::move(on_failure)} {}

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

  bool flush(Millis patience) {
    std::unique_lock lock{mutex_};
    while (!queue_.empty()) {
      if (changed_.wait_for(lock, patience) == std::cv_status::timeout) return false;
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
      perform(write);
      lock.lock();
      backlog_ -= write.file.content.size();
      queue_.pop_front();
      changed_.notify_all();
    }
  }

 private:
  static constexpr std::size_t kMostOpenFiles = 256;

  void perform(const Write& write) {
    const auto path = directory_ + "/" + write.file.path;
    try {
      if (write.append) {
        append(path, write.file.content);
      } else {
        replace_file(path, write.file.content);
      }
    } catch (const Error& error) {
      if (on_failure_) std::exchange(on_failure_, nullptr)(error.what());
    }
  }

  void append(const std::string& path, const std::string& bytes) {
    if (open_.size() >= kMostOpenFiles && !open_.contains(path)) open_.clear();
    auto& file = open_[path];
    if (!file && make_directories(path.substr(0, path.rfind('/')), 0700))
      file = open_file(path, O_WRONLY | O_CREAT | O_APPEND);
    if (!file || !write_all(file.get(), bytes)) throw os_error("cannot write " + path);
  }

  std::string directory_;
  std::function<void(std::string)> on_failure_;
  std::map<std::string, UniqueFd> open_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Write> queue_;
  std::size_t backlog_ = 0;
  bool closed_ = false;
};

RunWriter::RunWriter(std::string directory, std::function<void(std::string)> on_failure)
    : worker_{std::make_shared<Worker>(std::move(directory), std::move(on_failure))} {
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

std::size_t RunWriter::backlog() const { return worker_->backlog(); }

bool RunWriter::flush(Millis patience) const { return worker_->flush(patience); }

}  // namespace rankwatch
