#include "launcher/defaults/settings.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>

#include "common/base/encodings.h"
#include "common/base/error.h"
#include "common/base/strf.h"
#include "common/records/user_files.h"

namespace rankwatch {
namespace {

constexpr std::size_t kLargestDefaultsFile = 1 << 20;
constexpr auto kSiteFile = "/etc/rankwatch/defaults.conf";
constexpr auto kProjectFile = "/.rankwatch.conf";
constexpr std::string_view kNameLetters = "abcdefghijklmnopqrstuvwxyz0123456789-_";

// Text from a web page has no-break spaces, and files that were joined have a byte order mark in their middle.
std::string with_plain_spaces(std::string text) {
  for (const auto& [typeset, plain] :
       {std::pair<std::string_view, const char*>{"\u00a0", " "}, {"\ufeff", ""}, {"\r\n", "\n"}, {"\r", "\n"}}) {
    std::string changed;
    std::size_t done = 0;
    for (auto at = text.find(typeset); at != std::string::npos; at = text.find(typeset, done = at + typeset.size()))
      changed.append(text, done, at - done).append(plain);
    text = changed.append(text, done);
  }
  return text;
}

// As in a shell, a # starts a comment where it starts a word outside quotes.
std::string_view without_comment(std::string_view line) {
  char quote = 0;
  for (std::size_t at = 0; at < line.size(); ++at) {
    const char letter = line[at];
    if (letter == '\\' && quote != '\'') {
      ++at;
    } else if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
    } else if (letter == '#' && (at == 0 || line[at - 1] == ' ' || line[at - 1] == '\t')) {
      return line.substr(0, at);
    }
  }
  return line;
}

// Quotes stay unless one pair holds the whole value, so a shell command such as "$A" "$B" keeps its own.
std::string unquoted(std::string_view value) {
  // A word processor's quotes have three bytes each.
  if (value.size() >= 6 && ((value.starts_with("\u201c") && value.ends_with("\u201d")) ||
                            (value.starts_with("\u2018") && value.ends_with("\u2019"))))
    return std::string{value.substr(3, value.size() - 6)};
  const bool is_quoted =
      value.size() > 1 && (value[0] == '"' || value[0] == '\'') && value.find(value[0], 1) == value.size() - 1;
  return std::string{is_quoted ? value.substr(1, value.size() - 2) : value};
}

std::optional<Setting> setting_in(std::string_view line) {
  const auto end = std::min(line.find_first_of("=: \t"), line.size());
  auto name = lower_case(line.substr(0, end));
  std::replace(name.begin(), name.end(), '_', '-');
  name.erase(0, name.find_first_not_of('-'));
  if (name.empty() || name.find_first_not_of(kNameLetters) != std::string::npos) return std::nullopt;
  const auto rest = trim(line.substr(end));
  if (rest.empty()) return Setting{.name = name};
  return Setting{.name = name, .value = unquoted(trim(rest.substr(starts_with_any(rest, {"=", ":"}) ? 1 : 0)))};
}

void add_settings_file(const std::string& path, SettingSource source, Settings& settings) {
  // Opening a FIFO would wait for its writer.
  const auto file = open_file(path, O_RDONLY | O_NONBLOCK | O_NOCTTY);
  const int error = errno;
  struct stat status {};
  // A home that cannot be entered, as under sudo or in a container, has no file to complain of.
  if (::stat(path.c_str(), &status) != 0 || path == "/dev/null") return;
  const auto bytes = file && S_ISREG(status.st_mode) ? read_to_end(file.get(), kLargestDefaultsFile) : std::nullopt;
  if (!bytes) {
    settings.problems.push_back(
        strf("cannot read {}: {}", path,
             S_ISREG(status.st_mode) ? errno_text(file ? errno : error) : "it is no plain file"));
  } else if (bytes->size() >= kLargestDefaultsFile) {
    settings.problems.push_back(strf("{} has over {} MiB", path, kLargestDefaultsFile >> 20));
  } else {
    parse_settings(*bytes, path, source, settings);
  }
}

// The nearest one from the working directory up to the top of its repository. Empty if there is none.
std::string project_file() {
  for (auto folder = read_link("/proc/self/cwd"); folder.starts_with('/'); folder.erase(folder.rfind('/'))) {
    auto path = (folder == "/" ? "" : folder) + kProjectFile;
    struct stat file {};
    struct stat place {};
    // What a stranger has left in a folder like /tmp is not the project's.
    if (::lstat(path.c_str(), &file) == 0 && ::stat(folder.c_str(), &place) == 0 &&
        ((place.st_mode & S_IWOTH) == 0 || file.st_uid == ::geteuid() || file.st_uid == place.st_uid))
      return path;
    if (file_exists(folder + "/.git")) break;
  }
  return {};
}

std::string variable_for(std::string name) {
  for (char& letter : name) letter = letter == '-' ? '_' : static_cast<char>(std::toupper(letter));
  return "RANKWATCH_" + name;
}

}  // namespace

void parse_settings(std::string_view bytes, const std::string& path, SettingSource source, Settings& settings) {
  std::string text;
  try {
    text = with_plain_spaces(as_utf8(bytes));
    if (text.find('\0') != std::string::npos) throw Error{"it is not text; save it as UTF-8"};
  } catch (const Error& error) {
    settings.problems.push_back(strf("{}: {}", path, error.what()));
    return;
  }
  std::size_t start = 0;
  for (int number = 1; start < text.size(); ++number) {
    const auto end = std::min(text.find('\n', start), text.size());
    const auto line = trim(without_comment(std::string_view{text}.substr(start, end - start)));
    start = end + 1;
    if (line.empty() || line.starts_with(';')) continue;
    const auto origin = strf("{}:{}", path, number);
    if (auto setting = setting_in(line)) {
      settings.all.push_back({setting->name, setting->value, source, origin, path.substr(0, path.rfind('/'))});
    } else {
      settings.problems.push_back(
          origin + (line.starts_with('[') ? ": the file has no sections" : ": the line is not NAME = VALUE"));
    }
  }
}

Settings read_settings(const Strings& option_names) {
  Settings settings;
  const auto site = own_variable("RANKWATCH_SITE_DEFAULTS");
  if (!site.empty() && !file_exists(site))
    settings.problems.push_back(strf("RANKWATCH_SITE_DEFAULTS: there is no file {}", site));
  add_settings_file(site.empty() || !file_exists(site) ? kSiteFile : absolute_path(site), SettingSource::site,
                    settings);
  // With a relative path, the working directory would supply a file that is trusted as the user's.
  if (const auto folder = config_folder(); folder.starts_with('/'))
    add_settings_file(folder + "/defaults.conf", SettingSource::user, settings);
  if (const auto path = project_file(); !path.empty()) add_settings_file(path, SettingSource::project, settings);
  for (const auto& name : option_names) {
    const auto variable = variable_for(name);
    // A command may have several lines. For any other option, each line is a value.
    for (const auto& value : split(own_variable(variable.c_str()), name == "notify" ? "" : "\r\n"))
      settings.all.push_back({name, std::string{trim(value)}, SettingSource::variable, variable, {}});
  }
  return settings;
}

}  // namespace rankwatch
