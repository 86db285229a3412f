// Which ranks run what, and where.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/environment.h"
#include "common/records/manifest.h"

namespace rankwatch {

struct RoleSpec {
  Role role;
  std::string directory;  // empty: the job's
  Environment variables;
  RANKWATCH_FIELDS(role, directory, variables)
};

// Ranks that follow one another on one node.
struct Block {
  Node node = 0;
  int role = 0;
  std::optional<int> count;  // nothing: one for each GPU
  Environment variables;
  RANKWATCH_FIELDS(node, role, count, variables)
};

// Whose variables the ranks get, besides the usual ones.
enum class Dialect { plain, torchrun, mpirun, deepspeed, byteps, ps_lite };
constexpr std::array<std::string_view, 6> names_of(Dialect /*unused*/) {
  return {"plain", "torchrun", "mpirun", "deepspeed", "byteps", "ps_lite"};
}

// Whether rank 0 gets the launcher's standard input.
constexpr bool passes_input(Dialect dialect) { return dialect == Dialect::mpirun || dialect == Dialect::torchrun; }

struct Layout {
  std::vector<Host> nodes;  // in the order of their first ranks
  std::vector<RoleSpec> roles;
  std::vector<Block> blocks;
  std::map<std::string, Node> node_of_host;  // kept by `add`

  // Adds ranks after all that there are.
  void add(const Host& host, int role, std::optional<int> count, Environment variables = {});
};

}  // namespace rankwatch
