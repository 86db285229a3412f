#include "agent/mpi/mpi_plan.h"

#include <algorithm>
#include <filesystem>

#include "agent/mpi/linked_libraries.h"
#include "agent/probes/proc/inventory.h"
#include "common/arch.h"
#include "common/base/files.h"
#include "common/base/strf.h"

namespace rankwatch {
namespace {

constexpr std::size_t kMostWords = 16;

enum class Kind { no_mpi, unknown, mpich, open_mpi };

struct Finding {
  Kind kind = Kind::no_mpi;
  std::string program;
  std::string pmix;
};

Finding linked_mpi(const std::string& path, const Program& rank) {
  Finding found{.program = path};
  for (const auto& library : linked_libraries(path, rank.environment)) {
    const auto name = base_name(library);
    if (name.starts_with("libopen-pal")) found.kind = Kind::open_mpi;
    if (starts_with_any(name, {"libmpich.", "libmpi.", "libpmi2."}) && found.kind == Kind::no_mpi)
      found.kind = Kind::mpich;
    if (name.starts_with("libpmix.")) found.pmix = library;
    if (const auto beside = library.substr(0, library.rfind('/')) + "/libpmix.so.2";
        name.starts_with("libmpi.") && found.pmix.empty() && file_exists(beside))
      found.pmix = beside;
  }
  return found;
}

bool has_mpi_package(const Program& python) {
  const auto folders = package_folders(python);
  return std::any_of(folders.begin(), folders.end(), [](const std::string& folder) {
    return file_exists(folder + "/mpi4py") || file_exists(folder + "/horovod");
  });
}

// A wrapper such as numactl or nsys has the real program among its arguments. A script may run anything.
Finding run_check(const Program& program) {
  const auto starts_its_own = [](std::string_view text) {
    return contains_any(text, {"mpirun ", "mpiexec ", "horovodrun ", "srun "});
  };
  if (starts_its_own(join(program.command, " "))) return {};
  Finding found;
  for (std::size_t index = 0; index < std::min(program.command.size(), kMostWords); ++index) {
    const auto& word = program.command[index];
    const auto name = base_name(word);
    auto path =
        word.starts_with('-') ? "" : find_program(word, variable_of(program.environment, "PATH"), program.directory);
    if (path.empty() && word.ends_with(".sh")) path = find_program("./" + word, "", program.directory);
    if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) continue;
    const auto start = read_file(path, 4).value_or("");
    if (name.starts_with("python"))
      return {has_mpi_package({.command = {path}, .environment = program.environment, .directory = program.directory})
                  ? Kind::unknown
                  : Kind::no_mpi};
    if (start ==
        "\x7f"
        "ELF") {
      if (auto linked = linked_mpi(path, program); linked.kind != Kind::no_mpi) return linked;
      if (is_one_of(name, {"sh", "bash", "dash", "zsh", "julia", "Rscript", "apptainer", "singularity"}))
        found.kind = Kind::unknown;
    } else if (start.starts_with("#!") || word.ends_with(".sh")) {
      const auto text = read_file(path, 1 << 16).value_or("");
      const bool is_plain_python = contains(text.substr(0, text.find('\n')), "python") && !has_mpi_package(program);
      return {starts_its_own(text) || is_plain_python ? Kind::no_mpi : Kind::unknown};
    }
  }
  return found;
}

// Any version of libpmix serves any Open MPI, but the job's own is the safest.
std::string find_pmix(const Program& program) {
  auto folders = split(variable_of(program.environment, "LD_LIBRARY_PATH"), ":");
  for (const auto& folder : split(variable_of(program.environment, "PATH"), ":")) folders.push_back(folder + "/../lib");
  folders.insert(folders.end(),
                 {("/usr" RANKWATCH_MULTIARCH_FOLDER), "/usr/lib64", "/usr/lib64/openmpi/lib", "/usr/local/lib"});
  for (const auto& folder : folders) {
    if (file_exists(folder + "/libpmix.so.2")) return folder + "/libpmix.so.2";
  }
  return {};
}

}  // namespace

MpiPlan plan_mpi(const std::vector<Program>& programs, MpiMode mode) {
  MpiPlan plan{.offers_pmi1 = mode == MpiMode::pmi1, .needs_pmix = mode == MpiMode::pmix};
  for (const auto& program : programs) {
    if (program.command.empty()) continue;
    const auto found = run_check(program);
    if (mode == MpiMode::automatic) {
      plan.offers_pmi1 |= found.kind == Kind::mpich || found.kind == Kind::unknown;
      plan.needs_pmix |= found.kind == Kind::open_mpi;
    }
    if (plan.pmix_library.empty() && (plan.needs_pmix || (mode == MpiMode::automatic && found.kind == Kind::unknown)))
      plan.pmix_library = found.pmix.empty() ? find_pmix(program) : found.pmix;
    if (plan.needs_pmix && plan.pmix_library.empty()) {
      plan.alone = "Open MPI needs a libpmix.so.2, and there is none in LD_LIBRARY_PATH or the system's folders";
    } else if (found.kind == Kind::open_mpi && !plan.needs_pmix) {
      plan.alone = strf("{} uses Open MPI, which needs --mpi pmix or auto", base_name(found.program));
    } else if (found.kind == Kind::mpich && !plan.offers_pmi1 && (found.pmix.empty() || !plan.needs_pmix)) {
      plan.alone = strf("{} uses MPICH, which needs --mpi pmi1 or auto", base_name(found.program));
    }
  }
  return plan;
}

}  // namespace rankwatch
