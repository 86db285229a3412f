// Runs ip and tc, never through a shell. These calls block, under a deadline, and throw Error.
#pragma once

#include "common/base/text.h"

namespace rankwatch {

class Tools {
 public:
  // Needs no privilege.
  static std::string show(const std::string& tool, const Strings& arguments);
  // Runs lines in a batch, up to the first that fails: directly if we may, else through `sudo -n`.
  void change(const std::string& tool, const Strings& lines);

 private:
  bool through_sudo_ = false;
};

std::string own_user_name();

}  // namespace rankwatch
