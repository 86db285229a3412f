#include "common/records/flight_recorder.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <map>
#include <set>
#include <utility>

#include "common/base/json.h"
#include "common/base/rank_set.h"
#include "common/base/strf.h"
#include "common/records/code_origin.h"

namespace rankwatch {
namespace {

using json::Json;

constexpr int kMostOfGroup = 128;

// The opcodes for plain data, of pickle's protocol 2. Those that build objects or call functions are refused.
class Unpickler {
 public:
  explicit Unpickler(std::string_view bytes) : rest_{bytes}, budget_{64 * bytes.size()} {}

  Json load() {
    for (char opcode = 0; (opcode = take(1)[0]) != '.';) step(opcode);
    return pop();
  }

 private:
  static constexpr std::size_t kDeepest = 16;

  struct Item {  // NOLINT(bugprone-exception-escape): freeing nested JSON allocates
    Json value;
    std::size_t depth = 0;
  };

  std::string_view take(std::size_t count) {
    if (rest_.size() < count) throw Error{"the dump is cut short"};
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::uint64_t number(std::size_t width) {
    std::uint64_t value = 0;
    std::memcpy(&value, take(width).data(), std::min(width, sizeof value));
    return value;
  }

  void push(Json value) { stack_.push_back({std::move(value)}); }

  Item& top() {
    if (stack_.empty()) throw Error{"the dump is damaged"};
    return stack_.back();
  }

  Json pop() {
    auto value = std::move(top().value);
    stack_.pop_back();
    return value;
  }

  Item take_items(std::size_t count) {
    if (count > stack_.size()) throw Error{"the dump is damaged"};
    Item list{Json::array()};
    for (auto item = stack_.end() - static_cast<std::ptrdiff_t>(count); item != stack_.end(); ++item) {
      list.depth = std::max(list.depth, item->depth + 1);
      list.value.push_back(std::move(item->value));
    }
    if (list.depth > kDeepest) throw Error{"the dump is nested too deeply"};
    stack_.resize(stack_.size() - count);
    return list;
  }

  Item take_marked() {
    if (marks_.empty()) throw Error{"the dump is damaged"};
    const auto count = stack_.size() - marks_.back();
    marks_.pop_back();
    return take_items(count);
  }

  void fill(Item items, bool as_pairs) {
    auto& target = top();
    target.depth = std::max(target.depth, items.depth);
    for (std::size_t index = 0; index < items.value.size(); index += as_pairs ? 2 : 1) {
      auto& item = items.value[index];
      if (as_pairs) {
        target.value[item.is_string() ? item.get<std::string>() : json::text_of(item)] =
            std::move(items.value.at(index + 1));
      } else {
        target.value.push_back(std::move(item));
      }
    }
    // Containers are remembered while they are still empty, and must be again once they are filled.
    if (const auto slot = open_slots_.find(stack_.size()); slot != open_slots_.end()) memo_[slot->second] = target;
  }

  void remember(std::uint64_t slot) {
    memo_[slot] = top();
    open_slots_[stack_.size()] = slot;
  }

  void recall(std::uint64_t slot) {
    if (!memo_.contains(slot)) throw Error{"the dump is damaged"};
    const auto size = memo_[slot].value.is_structured() ? json::text_of(memo_[slot].value).size() : 1;
    if (size > std::exchange(budget_, budget_ - std::min(size, budget_)))
      throw Error{"the dump repeats itself without end"};
    stack_.push_back(memo_[slot]);
  }

  void step(char opcode) {
    open_slots_.erase(open_slots_.upper_bound(stack_.size()), open_slots_.end());
    switch (opcode) {
      case '\x80':
        take(1);
        break;
      case '(':
        marks_.push_back(stack_.size());
        break;
      case 'N':
        push(nullptr);
        break;
      case '\x88':
      case '\x89':
        push(opcode == '\x88');
        break;
      case 'K':
        push(number(1));
        break;
      case 'M':
        push(number(2));
        break;
      case 'J':
        push(static_cast<std::int32_t>(number(4)));
        break;
      case '\x8a':
        push(static_cast<std::int64_t>(number(number(1))));
        break;
      case 'G':
        push(std::bit_cast<double>(__builtin_bswap64(number(8))));
        break;
      case 'X':
        push(take(number(4)));
        break;
      case '}':
        push(Json::object());
        break;
      case ']':
      case ')':
        push(Json::array());
        break;
      case '\x85':
      case '\x86':
      case '\x87':
        stack_.push_back(take_items(opcode - '\x84'));
        break;
      case 't':
        stack_.push_back(take_marked());
        break;
      case 'a':
        fill(take_items(1), false);
        break;
      case 'e':
        fill(take_marked(), false);
        break;
      case 's':
        fill(take_items(2), true);
        break;
      case 'u':
        fill(take_marked(), true);
        break;
      case 'q':
      case 'r':
        remember(number(opcode == 'q' ? 1 : 4));
        break;
      case 'h':
      case 'j':
        recall(number(opcode == 'h' ? 1 : 4));
        break;
      default:
        throw Error{strf("the dump holds more than plain data (opcode {:#04x})", static_cast<unsigned char>(opcode))};
    }
  }

  std::string_view rest_;
  std::size_t budget_;
  std::vector<Item> stack_;
  std::vector<std::size_t> marks_;
  std::map<std::uint64_t, Item> memo_;
  std::map<std::size_t, std::uint64_t> open_slots_;  // by the height of the stack
};

Collective collective_of(const Json& entry) {
  const auto name = entry.at("profiling_name").get<std::string>();
  Collective call{.group = entry.at("process_group").at(0).get<std::string>(),
                  .sequence = entry.at("collective_seq_id").get<std::int64_t>(),
                  .call = name.substr(name.find(':') + 1),
                  // With gloo, `state` never changes.
                  .finished = entry.value("retired", false) || entry.value("state", "") == "completed"};
  if (!call.finished && entry.contains("timeout_ms")) call.timeout = Millis{entry.at("timeout_ms").get<std::int64_t>()};
  Strings sizes;
  for (const auto& size : entry.value("input_sizes", Json::array())) sizes.push_back(json::text_of(size));
  call.sizes = shortened(join(sizes, ""), 200);
  const auto types = entry.value("input_dtypes", Json::array());
  if (!types.empty()) call.types = types.front().get<std::string>();
  for (const auto& frame : entry.value("frames", Json::array())) {
    call.site.push_back(
        {.function = frame.value("name", ""), .file = frame.value("filename", ""), .line = frame.value("line", 0)});
  }
  if (const auto own = std::find_if(call.site.begin(), call.site.end(), is_own_code); own != call.site.end())
    call.origin = strf("{} ({}:{})", own->function, base_name(own->file), own->line);
  return call;
}

// PyTorch writes a group's members as the text "[0, 1, 2]". It may list none for the default group.
std::vector<Rank> members_of(const Json& groups, const std::string& group) {
  std::vector<Rank> members;
  const auto ranks = groups.contains(group) ? groups.at(group).value("ranks", Json{}) : Json{};
  for (const auto& number : split(ranks.is_string() ? ranks.get<std::string>() : json::text_of(ranks), "[], ")) {
    if (const auto rank = parse_number<int>(number); rank && *rank >= 0 && *rank < kMostRanks)
      members.emplace_back(*rank);
  }
  return members;
}

void add_members(std::vector<Collective>& calls, const Json& groups, bool with_lists) {
  std::map<std::string, std::vector<Rank>> members;
  std::set<std::string> listed;
  for (auto& call : calls) {
    if (!members.contains(call.group)) members[call.group] = members_of(groups, call.group);
    const auto& ranks = members.at(call.group);
    if (!ranks.empty()) call.lowest_member = *std::min_element(ranks.begin(), ranks.end());
    if (call.peer && *call.peer < std::ssize(ranks)) call.peer = ranks[*call.peer];
    if (with_lists && !call.finished && !call.peer && listed.insert(call.group).second) call.members = ranks;
  }
}

// From a name such as "send 0->1" or "recv 1<-0". The peer is a rank within the group.
std::optional<Collective> transfer_of(const Json& entry) {
  auto call = collective_of(entry);
  const auto words = split(call.call, " <->");
  const auto peer = words.size() == 3 ? parse_number<int>(words[2]) : std::nullopt;
  if (!peer || *peer >= kMostRanks) return std::nullopt;
  call.call = words[0];
  call.peer = *peer;
  call.sequence = 0;
  return call;
}

Json document_of(std::string_view dump) {
  return dump.starts_with('{') ? json::parsed(dump) : json::tamed(Unpickler{dump}.load());
}

}  // namespace

std::vector<Collective> read_flight_recorder(std::string_view dump) {
  try {
    const auto whole = document_of(dump);
    const auto entries = whole.value("entries", Json::array());
    std::vector<Collective> calls;
    std::map<std::string, int> counts;
    std::optional<Collective> first_transfer;
    const Json* later = nullptr;
    for (auto entry = entries.rbegin(); entry != entries.rend(); later = &*entry++) {
      // Calls that were coalesced share a number; the last stands for them all.
      if (entry->value("is_p2p", false)) {
        const bool repeats = later != nullptr && later->value("is_p2p", false) &&
                             later->at("process_group") == entry->at("process_group") &&
                             later->value("p2p_seq_id", Json{}) == entry->value("p2p_seq_id", Json{});
        if (!repeats && !collective_of(*entry).finished) first_transfer = transfer_of(*entry);
        continue;
      }
      auto call = collective_of(*entry);
      const bool repeats = !calls.empty() && calls.back().group == call.group && calls.back().sequence == call.sequence;
      if (!repeats && !call.finished) first_transfer.reset();
      if (!repeats && (++counts[call.group] <= kMostOfGroup || !call.finished)) calls.push_back(std::move(call));
    }
    if (first_transfer) calls.push_back(std::move(*first_transfer));
    std::reverse(calls.begin(), calls.end());
    // A live rank is asked again and again, and its stacks show whether it waits.
    add_members(calls, whole.value("pg_config", Json::object()), !dump.starts_with('{'));
    return calls;
  } catch (const Json::exception& error) {
    throw Error{std::string{"this is no flight recorder dump: "} + error.what()};
  }
}

std::vector<GroupStatus> read_group_status(std::string_view dump) {
  try {
    std::vector<GroupStatus> groups;
    for (const auto& status : document_of(dump).value("pg_status", Json::object())) {
      // The JSON has the numbers as text. They are -1 before the first call.
      const auto number = [&](const char* name) {
        const auto& value = status.at(name);
        return value.is_string() ? parse_number<std::int64_t>(value.get<std::string>()).value_or(-1)
                                 : value.get<std::int64_t>();
      };
      const auto started = number("last_started_collective");
      groups.push_back({.enqueued = std::max<std::int64_t>(number("last_enqueued_collective"), 0),
                        .started = started >= 0 ? std::optional{started} : std::nullopt,
                        .completed = std::max<std::int64_t>(number("last_completed_collective"), 0)});
    }
    return groups;
  } catch (const Json::exception& error) {
    throw Error{std::string{"this is no flight recorder dump: "} + error.what()};
  }
}

}  // namespace rankwatch
