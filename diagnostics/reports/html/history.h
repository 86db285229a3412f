// A run's curves and notable events, in bounded space, for the report's plots and timeline.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/records/records.h"

namespace rankwatch {

class History {
 public:
  // A quantity over time: the least, the mean and the most of its readings in each span.
  struct Curve {
    struct Span {
      double least = 0;
      double most = 0;
      double sum = 0;
      int count = 0;
    };

    void add(Millis time, double value);

    Millis width = 250ms;  // doubles whenever there are too many
    std::vector<Span> spans;
  };

  struct Moment {
    Millis time{};
    std::string text;
    int repeats = 0;
  };

  void add(const Record& record, const Manifest& manifest);

  std::map<std::string, Curve> curves;  // by title
  std::vector<Moment> moments;

 private:
  void note(Millis time, const std::string& kind, const std::string& text);

  std::map<Rank, std::pair<Millis, Millis>> cpu_;  // when, and how much
  std::string last_kind_;
  int in_a_row_ = 0;
};

}  // namespace rankwatch
