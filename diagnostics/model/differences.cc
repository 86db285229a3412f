#include "diagnostics/model/differences.h"

#include <algorithm>

namespace rankwatch {

std::vector<Difference> differences_in(const JobModel& model) {
  std::vector<Difference> differences;
  for (const auto& [topic, nodes] : model.setup.inventories) {
    std::set<std::string> names;
    for (const auto& [node, facts] : nodes) {
      for (const auto& [name, value] : facts) names.insert(name);
    }
    for (const auto& name : names) {
      Difference difference{.name = name};
      for (const auto& [node, facts] : nodes) difference.values[variable_of(facts, name)].insert(node);
      // A library that is not loaded may merely not be needed yet.
      if (topic == "loaded") difference.values.erase("");
      if (difference.values.size() > 1) differences.push_back(std::move(difference));
    }
  }
  // Packages may differ by the dozen, and matter least.
  std::stable_partition(differences.begin(), differences.end(), [](const Difference& one) {
    return !one.name.starts_with("package ") || contains(one.name, "torch");
  });
  return differences;
}

}  // namespace rankwatch
