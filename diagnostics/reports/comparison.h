// What differs between two runs or two logs.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "diagnostics/model/job_model.h"
#include "diagnostics/reports/document.h"

namespace rankwatch {

// A job's output, source by source, since their lines interleave by chance.
class Transcript {
 public:
  void add(const std::string& source, std::string_view line);

  std::map<std::string, Strings> lines;
  bool is_cut = false;  // it holds the first 32 MiB

 private:
  std::size_t bytes_ = 0;
};

struct Compared {
  std::string name;
  JobModel model;
  Transcript transcript;
};

struct Comparison {
  struct Difference {
    std::string topic;
    std::string name;
    std::string a;  // empty where it is absent
    std::string b;
  };

  struct Parting {
    std::string source;
    std::size_t line = 0;
    std::string a;  // empty where the output has ended
    std::string b;
  };

  std::string a;
  std::string b;
  std::vector<Difference> differences;
  std::optional<Parting> parting;
  bool is_cut = false;
};

Comparison compare(const Compared& a, const Compared& b);
Document document_of(const Comparison& comparison);

}  // namespace rankwatch
