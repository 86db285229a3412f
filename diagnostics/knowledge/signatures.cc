#include "diagnostics/knowledge/signatures.h"

#include <re2/re2.h>
#include <re2/set.h>

#include <algorithm>
#include <memory>
#include <utility>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {

extern const char* const kMessages;

namespace {

constexpr std::size_t kLongestMatched = 4096;

template <typename Enum>
Enum choice_of(std::string_view value, const auto& names) {
  const auto found = std::find(names.begin(), names.end(), value);
  if (found == names.end()) throw Error{strf("'{}' is none of {}", value, join({names.begin(), names.end()}, ", "))};
  return static_cast<Enum>(found - names.begin());
}

void set(Signature& family, std::string_view key, std::string_view value) {
  const Words parts{"cause", "consequence", "timeout", "clue", "aftermath", "noise", "success"};
  switch (choice_of<int>(key, Words{"class", "part", "blames", "seen", "weight", "meaning", "advice", "match", "ends",
                                    "lasts", "repeats"})) {
    case 0:
      family.cause = choice_of<Cause>(value, names_of(Cause{}));
      break;
    case 1:
      family.part = choice_of<MessageRole>(value, parts);
      break;
    case 2:
      family.blames = choice_of<Signature::Blames>(value, Words{"speaker", "host", "none"});
      break;
    case 3:
      family.seen = choice_of<Signature::Seen>(value, Words{"plain", "errors", "warnings"});
      break;
    case 4:
      family.weight = parse_number<int>(value).value_or(-1);
      break;
    case 5:
      family.meaning = value;
      break;
    case 6:
      family.advice = value;
      break;
    case 7:
      family.patterns.emplace_back(value);
      break;
    default:
      (key == "ends"    ? family.ends
       : key == "lasts" ? family.lasts
                        : family.repeats) = choice_of<int>(value, Words{"no", "yes"}) == 1;
  }
}

RE2::Options options() {
  RE2::Options chosen{RE2::Latin1};
  chosen.set_max_mem(24 << 20);
  chosen.set_log_errors(false);
  return chosen;
}

class Catalogue {
 public:
  Catalogue() : set_{options(), RE2::UNANCHORED} {
    for (const auto& family : known_signatures()) {
      for (const auto& pattern : family.patterns) {
        std::string error;
        if (set_.Add(pattern, &error) < 0) throw Error{strf("the pattern {} is not valid: {}", pattern, error)};
        patterns_.push_back({&family, &pattern});
      }
    }
    set_.Compile();
  }

  std::optional<Message> find(std::string_view text, bool is_error) {
    const re2::StringPiece piece{text.data(), std::min(text.size(), kLongestMatched)};
    if (!set_.Match(piece, &matches_)) return std::nullopt;
    std::sort(matches_.begin(), matches_.end());
    for (const int index : matches_) {
      auto& [family, source, compiled] = patterns_[index];
      if (family->seen == Signature::Seen::errors && !is_error) continue;
      Message message{family};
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
    const Signature* family;
    const std::string* source;
    std::unique_ptr<RE2> compiled;
  };

  RE2::Set set_;
  std::vector<Pattern> patterns_;
  std::vector<int> matches_;
};

}  // namespace

std::vector<Signature> parse_messages(std::string_view text) {
  std::vector<Signature> families;
  bool is_open = false;
  for (int number = 1; !text.empty() || is_open; ++number) {
    const auto line = trim(text.substr(0, text.find('\n')));
    text.remove_prefix(std::min(text.find('\n'), text.size() - 1) + 1);
    try {
      if (line.empty() && std::exchange(is_open, false)) {
        const auto& family = families.back();
        if (family.patterns.empty() || family.meaning.empty() || family.weight < 0 ||
            (family.part == MessageRole::cause && family.advice.empty()))
          throw Error{"a family needs a match and a meaning, a cause needs advice, and a weight is a number"};
      }
      if (line.empty() || line.starts_with('#')) continue;
      if (!std::exchange(is_open, true)) families.emplace_back();
      set(families.back(), line.substr(0, line.find(':')), trim(line.substr(line.find(':') + 1)));
    } catch (const Error& error) {
      throw Error{strf("line {} of the messages: {}", number, error.what())};
    }
  }
  return families;
}

const std::vector<Signature>& known_signatures() {
  static const auto families = parse_messages(kMessages);
  return families;
}

std::optional<Message> find_message(std::string_view text, bool is_error) {
  static Catalogue catalogue;
  return catalogue.find(text, is_error);
}

std::optional<Signature> meaning_of(std::string_view message) {
  const auto found = find_message(message, true);
  if (!found || found->meaning->part > MessageRole::timed_out || found->meaning->ends) return std::nullopt;
  // Such a family says no more than the traceback or exit status does.
  if (found->meaning->cause == Cause::exception) return std::nullopt;
  auto meaning = *found->meaning;
  // With the ranks' stacks at hand, whoever a message points at is better found from those.
  if (meaning.cause == Cause::network && meaning.part == MessageRole::cause &&
      meaning.blames == Signature::Blames::none)
    meaning.part = MessageRole::timed_out;
  if (meaning.cause == Cause::hang && found->named.contains("ranks")) meaning.part = MessageRole::timed_out;
  return meaning;
}

}  // namespace rankwatch
