// Shows what the coordinator sends, and hands it our signals.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "launcher/cli/tagged_lines.h"
#include "launcher/output/feed.h"

namespace rankwatch {

class Display {
 public:
  // `output` gets the ranks' standard output; with -1 their output is not shown.
  explicit Display(int output, std::function<void(const std::string&)> on_bootstrap = {})
      : output_fd_{output}, on_bootstrap_{std::move(on_bootstrap)} {}

  // Returns the item that ends the feed, if one did.
  std::optional<FeedItem> show(int feed);

 private:
  void show(const FeedItem& item);

  int output_fd_;
  std::function<void(const std::string&)> on_bootstrap_;
  Strings hosts_;
  std::vector<int> ranks_per_node_;
  TaggedLines output_;
  TaggedLines errors_;
  std::string text_;
  bool output_failed_ = false;
};

}  // namespace rankwatch
