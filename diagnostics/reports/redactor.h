// Replaces host names, addresses, user names and secrets, each always by the same stand-in.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "common/records/manifest.h"

namespace rankwatch {

class Redactor {
 public:
  // `user` is whoever ran the job, as far as that is known.
  Redactor(const Manifest& manifest, const std::string& user);

  std::string text(std::string_view original);
  // Only in the values, so that it stays valid. A line that is not JSON is taken as text.
  std::string json(std::string_view original);

 private:
  void learn(const std::string& name, const char* kind);
  std::string word(std::string_view original);

  std::map<std::string, std::string, std::less<>> stand_ins_;
  std::map<std::string, int> counts_;
};

}  // namespace rankwatch
