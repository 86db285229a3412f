#include "launcher/hosts/job_file.h"

#include <algorithm>
#include <set>

#include "common/base/encodings.h"
#include "common/base/json.h"
#include "common/base/strf.h"
#include "launcher/hosts/host_list.h"
#include "launcher/hosts/host_names.h"

namespace rankwatch {
namespace {

using json::Json;

constexpr int kDeepest = 8;

struct Entry {
  RoleSpec spec;
  std::vector<Host> hosts;
};

void check_members(const Json& object, Words known) {
  if (!object.is_object()) throw Error{"an object in braces is expected"};
  for (const auto& member : object.items()) {
    if (!is_one_of(member.key(), known))
      throw Error{strf("\"{}\" is none of {}", shortened(printable(member.key()), 60),
                       join({known.begin(), known.end()}, ", "))};
  }
}

std::string text_of(const Json& value, const std::string& name) {
  if (!value.is_string() && !value.is_number()) throw Error{strf("{} must be text", name)};
  return value.is_string() ? value.get<std::string>() : value.dump();
}

Strings command_words_of(const Json& value, const std::string& name) {
  Strings words;
  for (const auto& word : value.is_array() ? value : Json::array({value})) words.push_back(text_of(word, name));
  return words;
}

Environment variables_of(const Json& owner, Environment variables) {
  const auto given = owner.value("env", Json::object());
  if (!given.is_object()) throw Error{"\"env\" must be an object of names and values"};
  for (const auto& entry : given.items())
    variables[entry.key()] = text_of(entry.value(), "the value of " + printable(entry.key()));
  return variables;
}

Entry entry_of(const Json& role, const Environment& shared, Dialect dialect) {
  check_members(role, {"name", "hosts", "command", "env", "directory", "must_finish"});
  if (!role.contains("name") || !role.contains("hosts")) throw Error{"it needs a \"name\" and \"hosts\""};
  Entry entry{.spec = {.role = {.name = text_of(role["name"], "\"name\"")},
                       .directory = text_of(role.value("directory", Json("")), "\"directory\""),
                       .variables = variables_of(role, shared)},
              .hosts = parse_host_list(join(command_words_of(role["hosts"], "a host"), ","))};
  auto& [name, command, serves] = entry.spec.role;
  if (dialect != Dialect::plain && !is_one_of(name, {"scheduler", "server", "worker"}))
    throw Error{"this preset's roles are scheduler, server and worker"};
  const auto must_finish = role.value("must_finish", Json(dialect == Dialect::plain || name == "worker"));
  if (!must_finish.is_boolean()) throw Error{"\"must_finish\" must be true or false"};
  serves = !must_finish.get<bool>();
  if (role.contains("command")) command = command_words_of(role["command"], "a word of the command");
  if (role.contains("command") && role["command"].is_string()) command.insert(command.begin(), {"sh", "-c"});
  if (command.empty() && dialect == Dialect::byteps && name != "worker")
    command = {"python3", "-c", "import byteps.server"};
  if (command.empty()) throw Error{"it needs a \"command\""};
  return entry;
}

// The scheduler goes first, since it takes the master's address and port.
void apply_preset(std::vector<Entry>& entries) {
  const auto named = [&](const char* name) {
    return std::find_if(entries.begin(), entries.end(),
                        [&](const Entry& entry) { return entry.spec.role.name == name; });
  };
  if (named("server") == entries.end() || named("worker") == entries.end())
    throw Error{"this preset needs a server and a worker"};
  if (named("scheduler") == entries.end()) {
    auto scheduler = *named("server");
    scheduler.spec.role.name = "scheduler";
    scheduler.hosts = {{scheduler.hosts.front().host, 1}};
    entries.push_back(scheduler);
  }
  std::rotate(entries.begin(), named("scheduler"), named("scheduler") + 1);
  if (entries.front().hosts.size() > 1 || entries.front().hosts.front().slots > 1)
    throw Error{"there can be only one scheduler"};
}

JobFile job_of(const Json& whole) {
  check_members(whole, {"preset", "env", "roles"});
  const auto preset = text_of(whole.value("preset", Json("")), "\"preset\"");
  if (!is_one_of(preset, {"", "byteps", "ps-lite"})) throw Error{"\"preset\" is neither byteps nor ps-lite"};
  JobFile job{.dialect = preset.empty() ? Dialect::plain : preset == "byteps" ? Dialect::byteps : Dialect::ps_lite};
  if (!whole.contains("roles") || !whole["roles"].is_array()) throw Error{"it needs a list of \"roles\""};
  std::vector<Entry> entries;
  std::set<std::string> names;
  std::size_t mentions = 0;
  for (const auto& role : whole["roles"]) {
    try {
      auto entry = entry_of(role, variables_of(whole, {}), job.dialect);
      if (!names.insert(entry.spec.role.name).second) throw Error{"an earlier role has that name"};
      mentions += entry.hosts.size();
      if (mentions > kMostMentions) throw Error{strf("the roles name hosts over {} times", kMostMentions)};
      entries.push_back(std::move(entry));
    } catch (const Error& error) {
      throw Error{strf("role {}: {}", entries.size() + 1, error.what())};
    }
  }
  if (!preset.empty()) apply_preset(entries);
  if (std::all_of(entries.begin(), entries.end(), [](const Entry& entry) { return entry.spec.role.serves; }))
    throw Error{"no role must finish, so the job would never end"};
  for (const auto& [spec, hosts] : entries) {
    for (const auto& host : hosts)
      job.layout.add(host, static_cast<int>(job.layout.roles.size()),
                     spec.role.serves ? host.slots.value_or(1) : host.slots);
    job.layout.roles.push_back(spec);
  }
  return job;
}

}  // namespace

JobFile parse_job_file(std::string_view bytes, const std::string& name) {
  try {
    std::vector<std::set<std::string>> keys;
    const auto check = [&](int depth, Json::parse_event_t event, Json& value) {
      if (depth > kDeepest) throw Error{"it is nested too deeply"};
      if (event == Json::parse_event_t::object_start) keys.emplace_back();
      if (event == Json::parse_event_t::object_end) keys.pop_back();
      if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
        throw Error{printable(value.dump()) + " is given twice"};
      return true;
    };
    return job_of(Json::parse(as_utf8(bytes), check, true, true));
  } catch (const Json::exception& error) {
    const std::string what = error.what();
    throw Error{strf("{} is not JSON: {}", name, shortened(printable(what.substr(what.find("] ") + 2)), 200))};
  } catch (const Error& error) {
    throw Error{strf("{}: {}", name, error.what())};
  }
}

}  // namespace rankwatch
