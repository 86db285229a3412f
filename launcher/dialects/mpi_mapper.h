// Places the ranks of mpirun's programs on hosts, as Open MPI does, or as MPICH's hydra does.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "launcher/dialects/flags.h"
#include "launcher/hosts/layout.h"

namespace rankwatch {

struct HostPool {
  std::vector<Host> hosts;
  // The slots of a host that states none. Nothing stands for its number of cores.
  std::optional<int> default_slots = 1;
};

class MpiMapper {
 public:
  // `line` is the first program's, and gets the notes and refusals. Throws Error.
  MpiMapper(CommandLine& line, bool is_hydra);

  // Adds the ranks of the layout's last role. Without a count, they take all free slots. Throws Error.
  void place(Layout& layout, HostPool pool, std::optional<int> count);

 private:
  // Ranks that follow one another on the host with that index.
  struct Share {
    int host = 0;
    int count = 0;
  };

  int room(const Host& host);
  std::vector<Share> shares_of(const std::vector<Host>& hosts, int left, int free);
  [[nodiscard]] std::vector<Share> ranked(std::vector<Share> shares) const;

  CommandLine& line_;
  bool is_hydra_;
  bool may_overfill_ = false;
  bool by_node_ = false;
  std::string ranking_;
  std::optional<int> per_node_;
  std::map<std::string, int> used_;
};

}  // namespace rankwatch
