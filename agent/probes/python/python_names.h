// The names that a Python frame has bound, and the names that its code mentions.
#pragma once

#include <map>
#include <set>

#include "agent/probes/python/python_frames.h"

namespace rankwatch {

using NamedObjects = std::vector<std::pair<std::string, Address>>;

class PythonNames {
 public:
  explicit PythonNames(const PythonObjects& objects) : objects_{objects} {}

  // Those of its closure too. With `is_wanted`, only the names that pass it.
  NamedObjects locals_of(const FramePlace& frame, bool (*is_wanted)(std::string_view) = nullptr);
  NamedObjects globals_of(const FramePlace& frame, bool (*is_wanted)(std::string_view) = nullptr);
  // The globals and attributes that the frame's code uses.
  std::set<std::string> mentioned_by(const FramePlace& frame);

 private:
  const Strings& local_names_of(Address code);
  // Names are interned, and so keep their addresses.
  const std::string& name_at(Address name);

  const PythonObjects& objects_;
  std::map<Address, Strings> local_names_;
  std::map<Address, std::string> names_;
};

}  // namespace rankwatch
