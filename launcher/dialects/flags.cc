#include "launcher/dialects/flags.h"

#include <algorithm>

#include "common/base/environment.h"
#include "common/base/error.h"
#include "common/base/files.h"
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

CommandLine read_command_line(const Strings& words, const Grammar& grammar) {
  CommandLine line;
  auto word = words.begin();
  while (word != words.end() && word->starts_with('-') && *word != "--") {
    const auto written = word->substr(0, word->find('='));
    const auto name = plain_name(written);
    auto found = flags_named(grammar, [&](const std::string& one) { return one == name; });
    const auto ours = found.empty() ? grammar.values_of_ours(written) : std::nullopt;
    if (found.empty() && !ours && grammar.is_argparse && written.starts_with("--"))
      found = flags_named(grammar, [&](const std::string& one) { return one.starts_with(name); });
    if (found.size() != 1 && !ours)
      throw Error{strf("{} has no option {} that rankwatch knows", grammar.launcher, printable(written)),
                  strf("see `rankwatch {} --help`", grammar.launcher)};
    Strings values;
    if (written.size() < word->size()) values.push_back(word->substr(written.size() + 1));
    for (++word; std::ssize(values) < (ours ? *ours : found[0]->values); ++word) {
      if (word == words.end()) throw Error{strf("{} lacks its value", written)};
      values.push_back(*word);
    }
    if (ours) {
      line.ours.push_back(written);
      line.ours.insert(line.ours.end(), values.begin(), values.end());
    } else if (found[0]->use == Use::refused) {
      throw Error{strf("{} cannot be honoured: {}", written, found[0]->why)};
    } else if (found[0]->use == Use::noted) {
      line.note(strf("{} has no effect: {}", written, found[0]->why));
    } else {
      line.flags.push_back({split(found[0]->names, " ").front(), values});
    }
  }
  line.rest.assign(word + (word != words.end() && *word == "--" ? 1 : 0), words.end());
  return line;
}

std::string python_of(const std::string& launcher) {
  const auto start = read_file(find_program(launcher, own_variable("PATH")), 4096).value_or("");
  const auto words = split(start.substr(0, start.find('\n')), "#! \r");
  return start.starts_with("#!") && !words.empty() && base_name(words[0]).starts_with("python") && file_exists(words[0])
             ? words[0]
             : "python3";
}

}  // namespace rankwatch
