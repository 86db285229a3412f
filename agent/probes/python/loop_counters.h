// Finds the variables that count the passes of a program's loops, in the samples of a profile.
#pragma once

#include "agent/probes/python/python_names.h"

namespace rankwatch {

class LoopCounterFinder {
 public:
  LoopCounterFinder(const PythonObjects& objects, Strings own_packages)
      : objects_{objects}, own_packages_{std::move(own_packages)}, names_{objects} {}

  void add(Millis time, const PlacedFrames& stack);
  // Those that most samples have. Each has its first and last readings, and those at which it had changed.
  [[nodiscard]] std::vector<LoopCounter> counters() const;

 private:
  struct Readings {
    std::vector<LoopCounter::Reading> changes;
    LoopCounter::Reading last;
    int count = 0;
  };

  const PythonObjects& objects_;
  Strings own_packages_;
  PythonNames names_;
  std::map<std::string, Readings> readings_;
  int samples_ = 0;
};

}  // namespace rankwatch
