// Starts the keepers of all nodes with one srun, inside a Slurm allocation.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "launcher/members/channel.h"

namespace rankwatch {

class Srun {
 public:
  struct Handlers {
    std::function<void(Node, const Channel::Ending&)> on_end;
    std::function<void(const std::string& notice)> on_eviction;
  };

  // The bootstrap names the nodes. The handlers are called later.
  Srun(Starter& starter, Bootstrap bootstrap, Handlers handlers);

  [[nodiscard]] bool has_closed() const { return closed_; }
  // All tasks read one input, so none goes on before all have come as far. This is true of a node that only waits so.
  [[nodiscard]] bool waits_for_others(Node node) const;

 private:
  void hear(std::string& unfinished, std::string_view bytes);
  void obey(int task, std::string_view notice);
  void answer_if_all_asked();
  void end_all(const Error& error);

  Starter& starter_;
  Bootstrap bootstrap_;
  Handlers handlers_;
  UniqueFd output_;
  UniqueFd errors_;
  std::optional<StreamWriter> input_;
  std::string unfinished_output_;
  std::string unfinished_errors_;
  std::map<int, Node> nodes_;  // by task
  std::set<int> asked_;
  std::set<int> running_;
  std::set<std::string> machines_;
  bool is_wanted_ = false;  // the bundle, by any node
  Strings last_words_;
  bool closed_ = false;
  Subscription reading_output_;
  Subscription reading_errors_;
  Subscription next_step_;
};

}  // namespace rankwatch
