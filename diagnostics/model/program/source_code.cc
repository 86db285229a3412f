#include "diagnostics/model/program/source_code.h"

#include <algorithm>
#include <cctype>

namespace rankwatch {
namespace {

constexpr std::size_t kMostStoredLines = 50000;
constexpr int kLinesBefore = 60;
constexpr int kLinesAfter = 16;

struct Statement {
  std::size_t indentation = 0;
  std::string text;  // of all its lines
  bool is_marked = false;
  bool encloses = false;

  [[nodiscard]] bool starts_with(Words words) const { return starts_with_any(text, words); }
};

// The statements of the function that holds the excerpt's marked line, as far as the excerpt has them.
std::vector<Statement> statements_around(const SourceExcerpt& excerpt, int marked) {
  std::vector<Statement> all;
  long open_brackets = 0;
  for (int index = 0; index < std::ssize(excerpt.lines); ++index) {
    const auto& line = excerpt.lines[index];
    const auto text = trim(line);
    if (text.empty() || text.starts_with('#')) continue;
    const auto indentation = line.find_first_not_of(" \t");
    if (open_brackets <= 0 || indentation < all.back().indentation) {
      all.push_back({indentation});
      open_brackets = 0;
    }
    all.back().text += std::string{text} + " ";
    all.back().is_marked |= excerpt.first_line + index == marked;
    for (const char one : text) open_brackets += contains("([{", {&one, 1}) ? 1 : contains(")]}", {&one, 1}) ? -1 : 0;
  }
  const auto own = std::find_if(all.begin(), all.end(), [](const Statement& one) { return one.is_marked; });
  if (own == all.end()) return {};
  auto first = own;
  auto depth = own->indentation;
  bool is_in_chain = false;  // of if, elif and else
  while (first != all.begin() && !(first->encloses && first->starts_with({"def ", "async def "}))) {
    --first;
    first->encloses = first->indentation < depth || (is_in_chain && first->indentation == depth);
    if (first->encloses) is_in_chain = first->starts_with({"else", "elif"});
    depth = std::min(depth, first->indentation);
  }
  const bool is_function = first->encloses && first->starts_with({"def ", "async def "});
  const auto end = std::find_if(
      own + 1, all.end(), [&](const Statement& one) { return is_function && one.indentation <= first->indentation; });
  return {first, end};
}

bool is_condition(const Statement& statement) {
  return statement.starts_with({"if ", "if(", "elif ", "while ", "for ", "assert ", "match "}) ||
         contains(statement.text, " if ");
}

bool leads_to_exit(std::vector<Statement>::const_iterator header, std::vector<Statement>::const_iterator end) {
  const Words exits{"continue", "break", "return", "raise", "sys.exit"};
  if (!header->starts_with({"if", "elif"})) return false;
  for (auto inner = header + 1; inner != end && inner->indentation > header->indentation; ++inner) {
    if (inner->starts_with(exits)) return true;
  }
  return contains_any(header->text, {": continue", ": break", ": return"});
}

}  // namespace

Identifiers identifiers_in(std::string_view text) {
  std::string spaced{text};
  std::replace_if(
      spaced.begin(), spaced.end(),
      [](unsigned char one) { return one < 0x80 && std::isalnum(one) == 0 && one != '_'; }, ' ');
  const auto words = split(spaced, " ");
  return {words.begin(), words.end()};
}

bool names_variable(const Identifiers& line, const Identifiers& variable) {
  return std::all_of(variable.begin(), variable.end(), [&](const std::string& word) {
    return word == "len" || parse_number<int>(word) || line.contains(word);
  });
}

void SourceCode::add(const SourceLines& event) {
  if (line_count_ >= kMostStoredLines) return;
  auto& file = files_[event.file];
  int number = event.first_line;
  for (const auto& line : event.lines) {
    if (!file.lines.emplace(number++, line).second) continue;
    ++line_count_;
    file.is_newer |= event.is_newer;
  }
}

bool SourceCode::has_all_of(const SourceLines& event) const {
  const auto count = static_cast<int>(event.lines.size());
  return line_count_ >= kMostStoredLines ||
         std::ssize(around(event.file, event.first_line, 0, count - 1).lines) == count;
}

SourceExcerpt SourceCode::around(const std::string& file, int line, int before, int after) const {
  const auto found = files_.find(file);
  if (found == files_.end() || !found->second.lines.contains(line)) return {};
  const auto& lines = found->second.lines;
  SourceExcerpt excerpt{.first_line = line, .is_newer = found->second.is_newer};
  while (line - excerpt.first_line < before && lines.contains(excerpt.first_line - 1)) --excerpt.first_line;
  for (int number = excerpt.first_line; number - line <= after && lines.contains(number); ++number)
    excerpt.lines.push_back(lines.at(number));
  return excerpt;
}

std::vector<Condition> SourceCode::conditions_at(const std::string& file, int line) const {
  using Kind = Condition::Kind;
  const auto statements = statements_around(around(file, line, kLinesBefore, kLinesAfter), line);
  std::vector<Condition> conditions;
  for (auto statement = statements.begin(); statement != statements.end(); ++statement) {
    if (!is_condition(*statement) && !statement->is_marked) continue;
    // A loop's header names what it runs over, which seldom decides a branch.
    const bool decides = !statement->starts_with({"for "}) && is_condition(*statement);
    const auto kind = decides && (statement->encloses || statement->is_marked) ? Kind::enclosing
                      : leads_to_exit(statement, statements.end())             ? Kind::exit
                      : statement->is_marked                                   ? Kind::own_line
                                                                               : Kind::other;
    conditions.push_back({kind, identifiers_in(statement->text)});
  }
  return conditions;
}

std::vector<Identifiers> SourceCode::held_at(const std::string& file, int line) const {
  std::vector<Identifiers> held;
  const auto receiver = [](const std::string& text, std::string_view call) {
    return identifiers_in(text.substr(0, text.find(call)));
  };
  for (const auto& statement : statements_around(around(file, line, kLinesBefore, 0), line)) {
    if (statement.is_marked) break;
    if (statement.encloses && statement.starts_with({"with "})) held.push_back(identifiers_in(statement.text));
    if (contains(statement.text, ".acquire(")) held.push_back(receiver(statement.text, ".acquire("));
    if (contains(statement.text, ".release(")) std::erase(held, receiver(statement.text, ".release("));
  }
  return held;
}

}  // namespace rankwatch
