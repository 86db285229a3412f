// Sends the lines of the user's source that lie around the ranks' frames, each line once.
//
// A file is read when a rank is first seen in it, which is early in the job. So a later edit of it changes no report.
#pragma once

#include <map>
#include <set>

#include "agent/core/fail_soft.h"

namespace rankwatch {

class SourceSender {
 public:
  struct Place {
    Pid pid = 0;  // a process that sees the file
    std::string file;
    int line = 0;
  };
  struct Reach {
    int before = 0;
    int after = 0;
  };
  static constexpr Reach kShownLines{4, 2};
  static constexpr Reach kWholeFunction{60, 16};  // its conditions say which variables matter

  SourceSender(EventLoop& loop, FailSoft& fail_soft, std::function<void(Event)> on_event)
      : loop_{loop}, fail_soft_{fail_soft}, on_event_{std::move(on_event)} {}

  static std::vector<Place> places_in(const std::vector<RankStacks>& ranks, const Strings& own_packages);

  // It calls back when the lines have been sent, or when their file system has taken too long.
  void send(std::vector<Place> places, Reach reach, const Callback& on_sent);
  // For a new coordinator, which has none of the lines.
  void forget_sent();

 private:
  struct File {
    Strings lines;
    bool is_newer = false;
    std::set<int> sent;
  };

  static std::optional<File> read(const Place& place);
  void send_known(const std::vector<Place>& places, Reach reach);

  EventLoop& loop_;
  FailSoft& fail_soft_;
  std::function<void(Event)> on_event_;
  std::map<std::string, File> files_;
  int readings_ = 0;  // that are under way
  std::map<int, std::pair<Callback, Subscription>> waiting_;
  int last_number_ = 0;
};

}  // namespace rankwatch
