#include "agent/probes/python/python_variables.h"

#include <algorithm>
#include <array>

#include "common/base/strf.h"
#include "common/records/code_origin.h"
#include "common/records/secrets.h"

namespace rankwatch {
namespace {

constexpr int kMostReads = 12000;  // of objects in one process; each takes a few system calls
constexpr int kMostReadsOfFrame = 1500;
constexpr std::size_t kMostKept = 2000;
constexpr std::size_t kMostOfFrame = 300;
constexpr std::size_t kMostOwnFramesOfThread = 16;
constexpr Address kMostMembers = 200;
constexpr Address kMostDictItems = 48;
constexpr Address kMostElements = 4;
constexpr int kDeepest = 4;
constexpr std::size_t kShortestSecret = 6;

// The frames of libraries that say which sample is being loaded, or which module is being gathered.
struct LibraryFrame {
  std::string_view file;  // its end
  std::string_view function;
  std::string_view variable;
  std::string_view attribute;
};
constexpr auto kLibraryFrames = std::to_array<LibraryFrame>({
    {"/utils/data/_utils/fetch.py", "fetch", "possibly_batched_index", ""},
    {"", "__getitem__", "index", ""},
    {"", "__getitem__", "idx", ""},
    {"", "__getitem__", "path", ""},
    {"/_fsdp_param_group.py", "", "self", "_module_fqn"},
    {"/fsdp/_flat_param.py", "", "self", "_fully_sharded_module"},
});

bool is_worth_reading(std::string_view name) { return !name.empty() && !starts_with_any(name, {"__", "."}); }

}  // namespace

void VariableReader::add_members(const Pending& owner, const PythonValue& value, const std::set<std::string>& mentioned,
                                 std::deque<Pending>& pending) {
  using Kind = PythonValue::Kind;
  // Past the first level, only what the frame's code names is followed, and the state of a library's object.
  const bool takes_all =
      owner.depth == 0 || (owner.depth == 1 && (owner.is_mentioned || is_one_of(owner.last, {"state", "control"})));
  const auto add = [&](std::string name, const std::string& last, Address object) {
    const bool is_mentioned = mentioned.contains(last);
    if (!is_mentioned && !takes_all) return;
    Pending member{std::move(name), last, object, owner.depth + 1, is_mentioned};
    is_mentioned ? pending.push_front(std::move(member)) : pending.push_back(std::move(member));
  };
  if (value.kind == Kind::instance) {
    for (const auto& [name, object] : objects_.attributes(owner.object, kMostMembers)) {
      // Every torch.nn.Module has a dozen dicts of hooks.
      const bool is_plumbing =
          name.starts_with('_') && (contains(name, "hook") || is_one_of(name, {"_parameters", "_buffers", "_modules",
                                                                               "_non_persistent_buffers_set"}));
      if (is_worth_reading(name) && !is_plumbing) add(owner.name + "." + printable(name), name, object);
    }
  } else if (value.kind == Kind::dict && !is_one_of(owner.last, {"_data", "env", "environ"})) {
    for (const auto& [key, object] : objects_.items(owner.object, kMostDictItems)) {
      const auto text = values_.value_of(key);
      if ((text.kind == Kind::text || text.kind == Kind::number) && !text.text.empty())
        add(strf("{}[{}]", owner.name, text.text), text.kind == Kind::text ? objects_.text(key) : "", object);
    }
  } else if (value.kind == Kind::sequence && value.text.empty() && owner.depth == 0 && value.length <= kMostElements) {
    int index = 0;
    for (const auto object : values_.elements_of(owner.object, kMostElements)) {
      const auto name = strf("{}[{}]", owner.name, index++);
      // A string in a list has no name that could say that it is a secret.
      const auto element = values_.value_of(object);
      if (element.kind != Kind::text || contains(element.text, "/")) add(name, "", object);
    }
  }
}

std::vector<Variable> VariableReader::read(std::deque<Pending> pending, const std::set<std::string>& mentioned) {
  using Kind = PythonValue::Kind;
  std::vector<Variable> variables;
  std::set<Address> opened;
  std::deque<Pending> members;
  const int last_read = std::min(reads_ + kMostReadsOfFrame, kMostReads);
  for (; reads_ < last_read && variables.size() < kMostOfFrame && kept_ < kMostKept; ++reads_) {
    // The frame's own names come first.
    auto& queue = pending.empty() ? members : pending;
    if (queue.empty()) break;
    const auto next = std::move(queue.front());
    queue.pop_front();
    const auto value = values_.value_of(next.object);
    if (is_secret_name(next.last, value.kind != Kind::number && value.kind != Kind::array)) {
      const auto text = value.kind == Kind::text ? objects_.text(next.object) : "";
      if (text.size() >= kShortestSecret) secrets_.push_back(text);
      continue;
    }
    if (!value.text.empty()) variables.push_back({next.name, value.text});
    if (value.length) variables.push_back({strf("len({})", next.name), std::to_string(*value.length)});
    kept_ += !value.text.empty() || value.length ? 1 : 0;
    if (next.depth < kDeepest && opened.insert(next.object).second) add_members(next, value, mentioned, members);
  }
  return variables;
}

std::vector<Variable> VariableReader::read_own(const FramePlace& place) {
  const auto mentioned = names_.mentioned_by(place);
  std::deque<Pending> pending;
  std::set<std::string> locals;
  for (const auto& [name, object] : names_.locals_of(place, is_worth_reading)) {
    if (locals.insert(name).second) pending.push_back({name, name, object});
  }
  for (const auto& [name, object] : names_.globals_of(place, is_worth_reading)) {
    // A secret is read only so that its copies can be left out.
    const bool is_secret = is_secret_name(name, true) && objects_.has_type(object, "str");
    if ((mentioned.contains(name) && !locals.contains(name)) || is_secret) pending.push_back({name, name, object});
  }
  return read(std::move(pending), mentioned);
}

std::vector<Variable> VariableReader::read_of_library(const Frame& frame, const FramePlace& place) {
  std::vector<Variable> variables;
  for (const auto& row : kLibraryFrames) {
    if (!frame.file.ends_with(row.file) || (!row.function.empty() && frame.function != row.function)) continue;
    for (const auto& [name, object] : names_.locals_of(place)) {
      if (name != row.variable) continue;
      for (const auto& [attribute, member] :
           row.attribute.empty() ? NamedObjects{{"", object}} : objects_.attributes(object, kMostMembers)) {
        if (attribute != row.attribute) continue;
        const auto value = values_.value_of(member);
        const bool is_module = value.kind == PythonValue::Kind::instance && !attribute.empty();
        const auto text = is_module ? objects_.name_of_type(objects_.type_of(member)) : value.text;
        if (!text.empty()) variables.push_back({attribute.empty() ? name : strf("{}.{}", name, attribute), text});
      }
    }
  }
  return variables;
}

void VariableReader::add(const PlacedFrames& stack, Pid pid, int tid) {
  std::size_t own_frames = 0;
  for (std::size_t depth = 0; depth < stack.frames.size() && reads_++ < kMostReads; ++depth) {
    const auto& frame = stack.frames[depth];
    // The frames outside this one are a forked worker's copy of its parent's.
    if (frame.function == "_bootstrap" && frame.file.ends_with("/multiprocessing/process.py")) break;
    const bool is_own = is_own_python_file(frame.file, own_packages_);
    if (is_own && ++own_frames > kMostOwnFramesOfThread) break;
    auto variables = is_own ? read_own(stack.places[depth]) : read_of_library(frame, stack.places[depth]);
    if (is_own || !variables.empty())
      frames_.push_back({pid, tid, frame.function, frame.file, frame.line, std::move(variables)});
  }
}

std::vector<FrameVariables> VariableReader::finish() {
  const auto has_secret = [this](const Variable& variable) {
    return std::any_of(secrets_.begin(), secrets_.end(), [&](const std::string& secret) {
      return contains(variable.value, secret) || contains(variable.name, secret);
    });
  };
  for (auto& frame : frames_) std::erase_if(frame.variables, has_secret);
  return std::move(frames_);
}

}  // namespace rankwatch
