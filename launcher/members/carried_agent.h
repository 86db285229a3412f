// The agent's bundle that this program carries in its own file, and a folder from which it can run on this machine.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace rankwatch {

// All are empty in a program that carries none, such as the unit tests.
struct CarriedAgent {
  std::string_view machine;  // as uname(1) says it
  std::string_view id;
  std::string_view files;   // their names, apart by spaces
  std::string_view upload;  // as agent/unpacker/unpacker.c describes it
};

// The one for this machine.
CarriedAgent carried_agent();
// That, and the one for aarch64 if this program was packaged with it.
std::vector<CarriedAgent> carried_agents();

// The installed libexec/rankwatch if it has this very agent, else the cache that a node's start-up script uses too.
// Where every writable place is noexec, the files are kept in this process's memory, and the folder has links to them.
// Such a folder is of use only while this process lives. Throws Error.
std::string local_agent_folder();

// Removes this process's folder of links, if it has one.
void remove_agent_links();

}  // namespace rankwatch
