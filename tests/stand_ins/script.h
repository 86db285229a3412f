// What a test wants of a node's GPUs: lines of a word and numbers, in the file $STAND_INS/HOSTNAME.
// It is read at every call, so that a test can change it while a job runs.
#pragma once

#include <unistd.h>

#include <array>
#include <cstdlib>
#include <fstream>
#include <sstream>
#include <string>
#include <vector>

inline std::string stand_in_folder() {
  const char* folder = std::getenv("STAND_INS");
  return folder != nullptr ? folder : "/nonexistent";
}

inline std::array<char, 256> host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name;
}

// The numbers of each line that starts with the word.
inline std::vector<std::array<long, 3>> scripted(const std::string& word) {
  std::vector<std::array<long, 3>> found;
  std::ifstream file{stand_in_folder() + "/" + host_name().data()};
  for (std::string line, first; std::getline(file, line);) {
    std::istringstream words{line};
    if (!(words >> first) || first != word) continue;
    auto& numbers = found.emplace_back();
    words >> numbers[0] >> numbers[1] >> numbers[2];
  }
  return found;
}

// From the line "WORD GPU VALUE".
inline long scripted(const std::string& word, long gpu, long otherwise) {
  for (const auto& numbers : scripted(word)) otherwise = numbers[0] == gpu ? numbers[1] : otherwise;
  return otherwise;
}

constexpr int kGpus = 2;
constexpr int kFirstBus = 0x10;

inline std::array<unsigned char, 16> uuid_of(int gpu) {
  return {0xAB, static_cast<unsigned char>(host_name()[1]), static_cast<unsigned char>(gpu)};
}
