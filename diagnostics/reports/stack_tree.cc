#include "diagnostics/reports/stack_tree.h"

#include <algorithm>

#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::ptrdiff_t kMostInLine = 4;

}  // namespace

void StackTree::add(Rank rank, const Strings& path) {
  auto* tree = this;
  for (const auto& label : path) {
    auto branch = std::find_if(tree->branches_.begin(), tree->branches_.end(),
                               [&](const StackTree& one) { return one.label_ == label; });
    tree = branch != tree->branches_.end() ? &*branch : &tree->branches_.emplace_back();
    tree->label_ = label;
    tree->ranks_.insert(rank);
  }
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the stacks have forks
void StackTree::render(Strings& lines, const std::string& indent, bool compact) const {
  const bool is_root = ranks_.empty();
  for (const auto& branch : branches_) {
    Strings run{branch.label_};
    const auto* end = &branch;
    while (end->branches_.size() == 1 && end->branches_.front().ranks_ == end->ranks_) {
      end = &end->branches_.front();
      run.push_back(end->label_);
    }
    const bool is_last = &branch == &branches_.back();
    const auto ranks = strf("[{}] ", format_ranks(branch.ranks_));
    const auto head = strf("{}{}{}", indent, is_root ? "" : is_last ? "└─ " : "├─ ", ranks);
    const auto inner = indent + (is_root ? "" : is_last ? "   " : "│  ");
    if (compact && std::ssize(run) > kMostInLine) {
      run.erase(run.begin() + 1, run.end() - (kMostInLine - 1));
      run.front() = "...";
    }
    lines.push_back(head + (compact ? join(run, " > ") : run.front()));
    for (std::size_t index = 1; !compact && index < run.size(); ++index) {
      lines.push_back(strf("{}{}{:{}}{}", inner, end->branches_.empty() ? " " : "│", "", ranks.size() - 1, run[index]));
    }
    end->render(lines, inner, compact);
  }
}

Strings StackTree::compact_lines() const {
  Strings lines;
  render(lines, "", true);
  return lines;
}

Strings StackTree::full_lines() const {
  Strings lines;
  render(lines, "", false);
  return lines;
}

}  // namespace rankwatch
