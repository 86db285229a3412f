// Which copies of `watch` take over if their coordinator falls silent, and what they must know for that.
#pragma once

#include "diagnostics/model/job_model.h"
#include "launcher/members/members.h"

namespace rankwatch {

class Succession {
 public:
  Succession(const JobModel& model, Members& members, Node own) : model_{model}, members_{members}, own_{own} {}

  void on_join(const Peer& copy);
  // Call it whenever a copy or a rank has come or gone.
  void note_change() { has_changed_ = true; }
  // Tells the copies, if there is anything new.
  void announce();

 private:
  [[nodiscard]] std::vector<Peer> successors() const;
  [[nodiscard]] std::vector<Record> recap() const;

  const JobModel& model_;
  Members& members_;
  Node own_;
  std::map<Node, Peer> copies_;
  std::vector<Node> announced_;
  std::set<Node> newcomers_;
  bool has_changed_ = false;
};

}  // namespace rankwatch
