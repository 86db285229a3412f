#include "diagnostics/knowledge/signatures.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <memory>

#include "common/base/error.h"
#include "common/base/strf.h"
#include "diagnostics/knowledge/advice.h"
#include "diagnostics/knowledge/library_calls.h"
#include "diagnostics/knowledge/names.h"
#include "diagnostics/knowledge/table.h"

namespace rankwatch {

extern const char* const kMessages;

namespace {

constexpr int kWeightOfCalledError = 15;
constexpr std::int64_t kStepsBeforeEcho = 3;

RE2::Options options() {
  RE2::Options chosen{RE2::Latin1};
  chosen.set_max_mem(24 << 20);
  chosen.set_log_errors(false);
  return chosen;
}

// An error that has ended its process is a failure, even if it speaks of an optional library or a finished run.
bool fits_fatal_error(const Signature& signature) {
  const auto role = signature.role;
  if (signature.seen == Signature::Seen::errors) return true;
  return signature.repeats == 0 && (role == MessageRole::cause || role == MessageRole::aftermath || is_complaint(role));
}

class Catalogue {
 public:
  Catalogue() : set_{options(), RE2::UNANCHORED} {
    for (const auto& signature : known_signatures()) {
      for (const auto& pattern : signature.patterns) {
        std::string error;
        if (set_.Add(pattern, &error) < 0) throw Error{strf("the pattern {} is not valid: {}", pattern, error)};
        patterns_.push_back({&signature, &pattern});
      }
    }
    set_.Compile();
  }

  std::optional<Message> find(std::string_view text, bool is_error, bool is_fatal) {
    const re2::StringPiece piece{text.data(), std::min(text.size(), kLongestMessage)};
    if (!set_.Match(piece, &matches_)) return std::nullopt;
    std::sort(matches_.begin(), matches_.end());
    for (const int index : matches_) {
      auto& [signature, source, compiled] = patterns_[index];
      if (signature->seen == (is_error ? Signature::Seen::last : Signature::Seen::errors)) continue;
      if (is_fatal && !fits_fatal_error(*signature)) continue;
      Message message{signature};
      if (!contains(*source, "(?P<")) return message;
      if (!compiled) compiled = std::make_unique<RE2>(*source, RE2::Latin1);
      std::vector<re2::StringPiece> groups(compiled->NumberOfCapturingGroups() + 1);
      compiled->Match(piece, 0, piece.size(), RE2::UNANCHORED, groups.data(), static_cast<int>(groups.size()));
      for (const auto& [name, number] : compiled->NamedCapturingGroups()) {
        if (!groups[number].empty()) message.named[name] = {groups[number].data(), groups[number].size()};
      }
      return message;
    }
    return std::nullopt;
  }

 private:
  struct Pattern {
    const Signature* signature;
    const std::string* source;
    std::unique_ptr<RE2> compiled;
  };

  RE2::Set set_;
  std::vector<Pattern> patterns_;
  std::vector<int> matches_;
};

// An unknown or vague error means what its reason means. A reason of high weight decides as a line of its own.
std::optional<Message> with_reason(std::optional<Message> message, std::string_view error, const std::string& text) {
  const bool is_vague = !message || mentions_any(error, "words-of-a-vague-error-of-mpi") ||
                        (message->signature->weight > 0 && message->signature->weight < kWeightOfMention &&
                         message->signature->cause != Cause::killed);
  auto reason = is_vague && !text.empty() ? find_message(text, true) : std::nullopt;
  const bool decides = reason && (is_complaint(reason->signature->role) ||
                                  (reason->signature->role == MessageRole::cause && !reason->signature->ends &&
                                   reason->signature->weight < kWeightOfSystem));
  if (!decides) return message;
  reason->is_in_reason = true;
  return reason;
}

Reading reading_of_error(const Printed& error) {
  const bool was_raised = error.has_traceback && !error.is_logged && !error.in_thread;
  // Python's traceback starts at the frame that caught the error, so one that starts at the entry was probably not.
  Reading reading{.weight = was_raised ? kWeightOfRaised : kWeightOfLogged,
                  .is_uncaught = !error.is_logged && !error.outermost.empty() &&
                                 has_trait(error.outermost.back(), FrameTrait::entry)};
  auto message = find_message(error.text, true, reading.is_uncaught || ends_child_process(error));
  // An unknown error may be wrapped in a known one, as in "ImportError: ... failed to load".
  if (const auto last =
          message || error.later_errors.empty() ? std::nullopt : find_message(error.later_errors.back(), true);
      last && last->signature->role == MessageRole::cause && !last->signature->ends)
    message = last;
  message = with_reason(std::move(message), error.text, error.reason);
  if (!message) return reading;
  reading.message = *message;
  if (!was_raised) ++reading.weight;  // a known error tells more than an unknown one that was printed alike
  // A child process that ends of a known error leaves the job waiting, until something else ends it.
  if (ends_child_process(error) && message->signature->role == MessageRole::cause) reading.weight = kWeightOfRaised;
  return reading;
}

Reading reading_of_message(std::string_view text, const std::string& reason) {
  const bool is_thrown = contains(text.substr(0, 20), "what():");
  auto message = find_message(text, is_thrown);
  if (!message) return {};
  message = with_reason(std::move(message), text, reason);
  const bool is_fatal = is_thrown || message->signature->seen == Signature::Seen::warnings ||
                        mentions_any(text, "words-of-a-fatal-error");
  const bool is_called_error = mentions_any(text, "words-of-an-error");
  return {.message = *message,
          .weight = is_fatal          ? kWeightOfRaised
                    : is_called_error ? kWeightOfCalledError
                                      : kWeightOfMention,
          .is_uncaught = message->signature->ends || is_thrown};
}

}  // namespace

std::vector<Signature> parse_messages(std::string_view text) {
  std::vector<Signature> signatures;
  const Words roles{"cause", "consequence", "timeout", "clue", "aftermath", "noise", "success", "waiting"};
  const Words keys{"class", "part", "blames", "seen",   "weight", "meaning", "advice",
                   "match", "ends", "lasts",  "waited", "echoed", "repeats"};
  read_table("the messages", text, keys, [&](const Row& row) {
    const auto advice = row.text("advice");
    const auto& added = signatures.emplace_back(
        Signature{.cause = row.text("class").empty() ? Cause::unknown : row.choice<Cause>("class", names_of(Cause{})),
                  .role = row.choice<MessageRole>("part", roles),
                  .blames = row.choice<Signature::Blames>("blames", Words{"source", "host", "none"}),
                  .seen = row.choice<Signature::Seen>("seen", Words{"plain", "errors", "warnings", "last"}),
                  .weight = row.number("weight"),
                  .ends = row.flag("ends"),
                  .lasts = row.flag("lasts"),
                  .waited = row.flag("waited"),
                  .echoed = row.flag("echoed"),
                  .repeats = row.number("repeats"),
                  .meaning = row.text("meaning"),
                  .advice = advice.starts_with('@') ? advice_pattern(advice.substr(1)) : advice,
                  .patterns = row.texts("match")});
    if (added.patterns.empty() || added.meaning.empty() || (added.role == MessageRole::cause && added.advice.empty()))
      throw Error{"a signature needs a match and a meaning, and a cause needs advice"};
  });
  return signatures;
}

const std::vector<Signature>& known_signatures() {
  static const auto signatures = parse_messages(kMessages);
  return signatures;
}

std::optional<Message> find_message(std::string_view text, bool is_error, bool is_fatal) {
  static Catalogue catalogue;
  return catalogue.find(text, is_error, is_fatal);
}

std::size_t start_of_match(const Signature& signature, std::string_view text) {
  for (const auto& pattern : signature.patterns) {
    re2::StringPiece words;
    if (RE2{pattern, options()}.Match({text.data(), text.size()}, 0, text.size(), RE2::UNANCHORED, &words, 1))
      return words.data() - text.data();
  }
  return 0;
}

bool is_complaint(MessageRole role) { return role == MessageRole::peer_gone || role == MessageRole::timed_out; }

bool is_stop_from_outside(const Signature* signature) {
  return signature != nullptr && signature->blames == Signature::Blames::none &&
         (signature->cause == Cause::killed || signature->cause == Cause::preempted);
}

bool is_own_success(const Printed& printed, const Signature* signature, const LogPlace& start) {
  return signature != nullptr && signature->role == MessageRole::success &&
         (!signature->echoed || printed.last.time || printed.last.steps - start.steps >= kStepsBeforeEcho);
}

bool ends_child_process(const Printed& error) {
  return error.in_thread && !error.outermost.empty() && error.outermost.back().function == "_bootstrap";
}

Reading reading_of(const Printed& printed) {
  auto reading =
      printed.error_type.empty() ? reading_of_message(printed.text, printed.reason) : reading_of_error(printed);
  if (const auto* signature = reading.message.signature; signature != nullptr && signature->weight != 0)
    reading.weight = signature->weight;
  return reading;
}

}  // namespace rankwatch
