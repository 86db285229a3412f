// The one writer of a run directory. It writes on its own thread, in order, so a slow or dead disk delays no caller.
#pragma once

#include <memory>

#include "common/records/run_directory.h"

namespace rankwatch {

// Makes the directory, private to the user, with its manifest. Throws Error if it holds a run already.
void create_run_directory(const std::string& directory, const Manifest& manifest);

// Moves the last attempt's evidence to attempts/N, and leaves the directory ready for the one in `manifest`.
// If it throws, it can be called again.
void archive_attempt(const std::string& directory, const Manifest& manifest);

class RunWriter {
 public:
  // `on_failure` is called on the writer's thread, for the first write that fails and the first that is given up.
  // `prepare` is called there before each write, which is put off if it throws.
  RunWriter(std::string directory, const Manifest& manifest, std::function<void(std::string)> on_failure,
            std::function<void()> prepare = {});
  RunWriter(const RunWriter&) = delete;
  RunWriter& operator=(const RunWriter&) = delete;
  ~RunWriter();

  void append(const Record& record);
  void append_to(std::string path, std::string bytes);
  void replace(StoredFile file);

  // Calls back on the writer's thread, once all that came before is written or given up.
  void when_written(std::function<void()> callback);

  // Bytes not yet written.
  [[nodiscard]] std::size_t backlog() const;

  // Waits until all is written; false if a single write keeps failing, or takes longer than `time-out`.
  [[nodiscard]] bool flush(Millis timeout) const;

 private:
  class Worker;
  std::shared_ptr<Worker> worker_;  // shared with its thread, which a dead disk may keep forever
};

}  // namespace rankwatch
