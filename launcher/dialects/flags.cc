#include "launcher/dialects/flags.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

std::string plain_name(std::string_view written) {
  std::string name{written.substr(std::min(written.find_first_not_of('-'), written.size()))};
  std::replace(name.begin(), name.end(), '_', '-');
  return name;
}

std::vector<const Flag*> flags_named(const Grammar& grammar, const std::function<bool(const std::string&)>& fits) {
  std::vector<const Flag*> found;
  for (const auto& flag : grammar.flags) {
    const auto names = split(flag.names, " ");
    if (std::any_of(names.begin(), names.end(), fits)) found.push_back(&flag);
  }
  return found;
}

struct FoundFlag {
  std::string written;         // without a value
  const Flag* flag = nullptr;  // null for one of our own options
  int values = 0;
};

FoundFlag look_up(const std::string& word, const Grammar& grammar) {
  const auto written = word.substr(0, word.find('='));
  const auto name = plain_name(written);
  auto found = flags_named(grammar, [&](const std::string& one) { return one == name; });
  if (const auto ours = found.empty() ? grammar.values_of_ours(written) : std::nullopt)
    return {written, nullptr, *ours};
  if (found.empty() && grammar.is_argparse && written.starts_with("--"))
    found = flags_named(grammar, [&](const std::string& one) { return one.starts_with(name); });
  if (found.size() == 1) return {written, found.front(), found.front()->values};
  // A short flag may have its value attached, as in -r3.
  found = flags_named(grammar, [&](const std::string& one) { return one == word.substr(1, 1); });
  if (grammar.is_argparse && found.size() == 1 && found.front()->values == 1)
    return {word.substr(0, 2), found.front(), 1};
  throw Error{strf("{} has no option {} that rankwatch knows", grammar.launcher, printable(written)),
              strf("see `rankwatch {} --help`; {}", grammar.launcher, how_to_watch(grammar.launcher))};
}

bool lacks_values(const Strings& values, int wanted) {
  if (wanted != kNameAndValue) return std::ssize(values) < wanted;
  return values.empty() || (values.size() == 1 && !contains(values.front(), "="));
}

}  // namespace

std::optional<std::string> CommandLine::value_of(std::string_view name) const {
  const auto last = std::find_if(flags.rbegin(), flags.rend(), [&](const Given& given) { return given.name == name; });
  return last == flags.rend() ? std::nullopt : std::optional{join(last->values, " ")};
}

std::optional<int> CommandLine::number_of(std::string_view name, int lowest, int highest) const {
  const auto text = value_of(name);
  const auto number = parse_number<int>(text.value_or(""));
  if (text && (!number || *number < lowest || *number > highest))
    throw Error{strf("--{}: '{}' is not a whole number from {} to {}", name, printable(*text), lowest, highest)};
  return number;
}

void CommandLine::note(const std::string& text) {
  if (std::find(notes.begin(), notes.end(), text) == notes.end()) notes.push_back(text);
}

void CommandLine::refuse(const std::string& what, std::string_view why) {
  if (refusal.empty()) refusal = strf("{} cannot be honoured: {}", printable(what), why);
}

std::string how_to_watch(const std::string& launcher) {
  if (launcher == "mpirun") return "to keep mpirun itself, write `mpirun OPTIONS rankwatch watch -- PROGRAM`";
  return strf("to keep {0} itself, write `rankwatch watch -- {0} ...` on each node{1}", launcher,
              launcher == "deepspeed" ? ", with --no_ssh if there are several" : "");
}

CommandLine read_command_line(const Strings& words, const Grammar& grammar) {
  CommandLine line;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-') && *word != "--") {
    const auto first = word;
    const auto [written, flag, wanted] = look_up(*word, grammar);
    Strings values;
    if (written.size() < word->size())
      values.push_back(word->substr(written.size() + ((*word)[written.size()] == '=' ? 1 : 0)));
    for (++word; lacks_values(values, wanted); ++word) {
      if (word == words.end()) throw Error{strf("{} lacks its value", written)};
      values.push_back(*word);
    }
    if (wanted == kNameAndValue && values.size() == 1)
      values = Strings{values[0].substr(0, values[0].find('=')), values[0].substr(values[0].find('=') + 1)};
    if (flag == nullptr) {
      line.ours.push_back(written);
      line.ours.insert(line.ours.end(), values.begin(), values.end());
      continue;
    }
    line.theirs.insert(line.theirs.end(), first, word);
    if (flag->use == Use::refused) {
      line.refuse(written, flag->why);
    } else if (flag->use == Use::noted) {
      line.note(strf("{} has no effect: {}", written, flag->why));
    } else {
      line.flags.push_back({split(flag->names, " ").front(), values});
    }
  }
  line.theirs.insert(line.theirs.end(), word, words.end());
  line.rest.assign(word + (word != words.end() && *word == "--" ? 1 : 0), words.end());
  return line;
}

}  // namespace rankwatch
