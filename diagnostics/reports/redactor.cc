#include "diagnostics/reports/redactor.h"

#include <re2/re2.h>

#include <algorithm>

#include "common/base/environment.h"
#include "common/base/json.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

// Calls `replace` for the last group of each match that took part in it.
template <typename Replace>
std::string replaced(std::string_view text, const RE2& pattern, const Replace& replace) {
  std::string result;
  std::vector<re2::StringPiece> groups(pattern.NumberOfCapturingGroups() + 1);
  std::size_t at = 0;
  while (at < text.size() && pattern.Match({text.data(), text.size()}, at, text.size(), RE2::UNANCHORED, groups.data(),
                                           static_cast<int>(groups.size()))) {
    const auto group = *std::find_if(groups.rbegin(), groups.rend(), [](re2::StringPiece one) { return !one.empty(); });
    result.append(text.substr(at, group.data() - text.data() - at))
        .append(replace(std::string{group.data(), group.size()}));
    at = group.data() - text.data() + group.size();
  }
  return result.append(text.substr(at));
}

bool is_in_name(char one) { return std::isalnum(static_cast<unsigned char>(one)) != 0 || one == '-' || one == '.'; }

}  // namespace

Redactor::Redactor(const Manifest& manifest, const std::string& user) {
  for (const auto& node : manifest.nodes) {
    learn(node.name(), "host");
    learn(node.user(), "user");
  }
  learn(manifest.launcher_host, "host");
  learn(user, "user");
  // A secret that is an argument of its own has nothing in front of it in the manifest.
  for (std::size_t index = 1; index < manifest.command.size(); ++index) {
    if (manifest.command[index - 1].starts_with('-') &&
        looks_secret(join(split(manifest.command[index - 1], "-"), "_"), "") &&
        !manifest.command[index].starts_with('-'))
      learn(manifest.command[index], "secret");
  }
  text(manifest.directory);
}

void Redactor::learn(const std::string& name, const char* kind) {
  if (name.empty() || is_one_of(name, {"localhost", "root"}) || stand_ins_.contains(name)) return;
  const auto stand_in = stand_ins_[name] = strf("{}-{}", kind, ++counts_[kind]);
  stand_ins_.emplace(stand_in, stand_in);
  // Logs have a host's short name too.
  if (const auto first = name.substr(0, name.find('.')); kind == std::string_view{"host"} && !parse_number<int>(first))
    stand_ins_.emplace(first, stand_in);
}

// "n1", "n1.cluster.example", "n1-ib" and "log.n1" all have the name in them.
std::string Redactor::word(std::string_view original) {
  std::string result;
  for (std::size_t at = 0; at < original.size();) {
    auto length = std::min<std::size_t>(original.size() - at, 255);
    const auto ends_part = [&] {
      return at + length == original.size() || original[at + length] == '.' || original[at + length] == '-';
    };
    while (length > 0 && !(ends_part() && stand_ins_.contains(original.substr(at, length)))) --length;
    const auto next = std::min(original.find_first_of(".-", at + length), original.size() - 1) + 1;
    result.append(length > 0 ? stand_ins_.find(original.substr(at, length))->second : "")
        .append(original.substr(at + length, next - at - length));
    at = next;
  }
  return result;
}

std::string Redactor::text(std::string_view original) {
  static const RE2 secret{
      R"re((?i:(?:secret|token|passw\w*|credentials?|api[-_]?key|access[-_]key\w*|private[-_]key)["']?(?:=|: ?) ?["']?|--[\w-]*(?:token|password|key) |Bearer )([^\s"',;&\\]{4,})|)re"
      R"re(://[^/\s:@]+:([^@\s/]+)@|\b((?:hf_|sk-|gh[pousr]_|github_pat_|xox[abp]-|glpat-|eyJ)[\w.-]{16,}|(?:AKIA|ASIA)[A-Z0-9]{16}))re",
      RE2::Latin1};
  static const RE2 home{R"(/(?:home|Users|users)/([A-Za-z_][\w.-]*))", RE2::Latin1};
  static const RE2 address{
      R"(\b((?:\d{1,3}\.){3}\d{1,3}|(?:[0-9a-f]{1,4}:){7}[0-9a-f]{1,4}|(?:f[cde][0-9a-f]{2}|2[0-9a-f]{3})(?::[0-9a-f]{1,4}){0,5}::[0-9a-f:]*[0-9a-f])\b)",
      RE2::Latin1};
  const auto as = [this](const char* kind) {
    return [this, kind](const std::string& found) {
      if (starts_with_any(found, {"127.", "0.0.0.0"})) return found;
      learn(found, kind);
      return stand_ins_.contains(found) ? stand_ins_.at(found) : found;
    };
  };
  if (const auto whole = stand_ins_.find(original); whole != stand_ins_.end()) return whole->second;
  const auto text =
      replaced(replaced(replaced(original, secret, as("secret")), home, as("user")), address, as("address"));
  std::string result;
  for (auto at = text.begin(); at != text.end();) {
    const auto end = std::find_if_not(at, text.end(), is_in_name);
    result += word({at, end});
    at = std::find_if(end, text.end(), is_in_name);
    result.append(end, at);
  }
  return result;
}

std::string Redactor::json(std::string_view original) {
  std::string key;
  const auto redact = [&](int depth, json::Json::parse_event_t event, json::Json& value) {
    if (event == json::Json::parse_event_t::key) key = value.get<std::string>();
    // The variables of a rank's frames are a list. Those of the job's environment, which are an object, stay.
    if (event == json::Json::parse_event_t::array_start && key == "variables") return false;
    // Words of the format itself may be hosts' names too.
    if (event == json::Json::parse_event_t::value && value.is_string() &&
        !is_one_of(key, {"type", "wait", "cause", "occasion", "topic", "on_hang", "oom"}))
      value = text(value.get<std::string>());
    return depth < 64;
  };
  const auto parsed = json::Json::parse(original, redact, false);
  return parsed.is_discarded() ? text(original) : json::text_of(parsed);
}

}  // namespace rankwatch
