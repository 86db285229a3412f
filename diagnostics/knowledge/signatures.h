// What the messages of libraries, launchers and the system mean. The families are in
// diagnostics/knowledge/messages.txt.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "diagnostics/verdict/verdict.h"

namespace rankwatch {

enum class MessageRole {
  cause,
  peer_gone,  // another rank died first
  timed_out,  // it gave up waiting for another rank
  clue,       // a cause only where others are left waiting
  aftermath,
  noise,
  success,
};

struct Signature {
  enum class Blames { source, host, none };
  enum class Seen { plain, errors, warnings };

  Cause cause = Cause::unknown;
  MessageRole part = MessageRole::cause;
  Blames blames = Blames::source;
  Seen seen = Seen::plain;
  int weight = 0;        // 0: by where the message stands
  bool ends = false;     // the process has ended, whatever follows
  bool lasts = false;    // it holds though the job goes on
  bool repeats = false;  // it counts only if it keeps coming
  std::string meaning;
  std::string advice;
  Strings patterns;
};

struct Message {
  const Signature* meaning = nullptr;
  std::map<std::string, std::string> named;  // the pattern's named groups that matched
};

// `is_error`: it is an exception's message.
std::optional<Message> find_message(std::string_view text, bool is_error);

// For a rank's last words: only causes and the errors of victims.
std::optional<Signature> meaning_of(std::string_view message);

const std::vector<Signature>& known_signatures();

// Throws Error, which names the line.
std::vector<Signature> parse_messages(std::string_view text);

}  // namespace rankwatch
