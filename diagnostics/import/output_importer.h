// Turns both streams of each rank of a live run into records, with the same reader as foreign logs get.
//
// A job may print for weeks, so repetitions are recorded ever more rarely. It may also print faster than lines can be
// read; then only the latest lines of each stream are.
#pragma once

#include <functional>
#include <memory>

#include "common/records/run_directory.h"

namespace rankwatch {

inline int file_of(Rank rank, Stream stream) { return 2 * rank + (stream == Stream::errors ? 1 : 0); }

class OutputImporter {
 public:
  using Recorder = std::function<void(Rank, Event)>;

  // The recorder may call `settle`.
  explicit OutputImporter(Recorder recorder);
  OutputImporter(const OutputImporter&) = delete;
  OutputImporter& operator=(const OutputImporter&) = delete;
  ~OutputImporter();

  // For a stream whose start an earlier coordinator has read. Its counts go on from `end`, at the least, and its
  // records are numbered from `first_number`.
  void continue_after(Rank rank, Stream stream, const LogPlace& end, int first_number);
  void add(Millis time, Rank rank, Stream stream, std::string_view bytes);
  // From now on several ranks may write each stream.
  void share_streams();

  // Records what is due. Call it several times a second.
  void tick(Millis time);
  // Records all that the rank has printed, its unfinished line too, and how far that goes.
  void settle(Millis time, Rank rank);

 private:
  class RankOutput;
  struct State;
  std::unique_ptr<State> state_;
};

// The records of text that an earlier release kept of a rank's stream. They have no times.
std::vector<Event> import_kept_text(Rank rank, Stream stream, std::string_view text);

}  // namespace rankwatch
