// Shows what the coordinator sends, and hands it our signals.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/cli/rank_logs.h"
#include "launcher/cli/tagged_lines.h"
#include "launcher/output/feed.h"

namespace rankwatch {

class Display {
 public:
  // `output` gets the ranks' standard output; with -1 their output is not shown.
  explicit Display(int output, std::function<void(const std::string&)> on_bootstrap = {})
      : output_fd_{output}, on_bootstrap_{std::move(on_bootstrap)} {}

  void apply(const OutputRules& rules) { logs_ = RankLogs{rules}; }
  // For a node whose standard error is merged with that of the first node, which shows the same messages.
  void hide_messages() { shows_messages_ = false; }

  // Returns the item that ends the feed, if one did.
  std::optional<FeedItem> show(int feed);

  // Of the latest attempt. Each is empty until the coordinator has sent it.
  [[nodiscard]] const Strings& hosts() const { return hosts_; }
  [[nodiscard]] const std::vector<int>& ranks_per_node() const { return ranks_per_node_; }

 private:
  void show(const FeedItem& item);
  void begin_attempt(const std::string& counts);
  // Under torchrun the ranks fill the nodes in order.
  [[nodiscard]] int local_rank_of(const FeedItem& item) const;

  int output_fd_;
  std::function<void(const std::string&)> on_bootstrap_;
  Strings hosts_;
  std::vector<int> ranks_per_node_;
  std::vector<int> first_ranks_;  // by node
  RankLogs logs_{OutputRules{}};
  bool shows_messages_ = true;
  TaggedLines output_;
  TaggedLines errors_;
  std::string text_;
  bool output_failed_ = false;
};

}  // namespace rankwatch
