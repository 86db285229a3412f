#include "launcher/members/bundle_upload.h"

#include <algorithm>

#include "common/base/error.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"
#include "common/wire/messages.h"

namespace rankwatch {
namespace {

// A cache that others can write to, or put another in the place of, is passed over.
// Nodes may share the directory, so files get their names only once they are whole. A noexec mount is found by running
// something there. Starting a program costs more than all else here, so /proc is read where it can be.
constexpr auto kScript = R"sh({
say() { printf '\n%s%s\n' "$rw_marker" "$*"; }
is_private() {
  [ -e "$1" ] || mkdir -m 700 "$1" 2>/dev/null
  [ -O "$1" ] && [ ! -h "$1" ] || return 1
  case $(ls -ndL "${1%/*}/" "$1" 2>/dev/null) in
    d????[-]??[-]*"$rw_line"drwx--[-S]---* | d????????[tT]*"$rw_line"drwx--[-S]---*) ;;
    *) return 1 ;;
  esac
}
is_whole() { for rw_file in $rw_files; do [ -x "$rw_bundle/$rw_file" ] || return 1; done; }
fetch() {
  trap 'rm -rf "$rw_new"; exit 1' HUP PIPE TERM
  rw_upload=$rw_new/upload
  mkdir -p "$rw_new" && echo : > "$rw_upload" && chmod 700 "$rw_upload" && "$rw_upload" 2>/dev/null || return 1
  rw_fetched=1
  say send "$rw_machine"
  [ -z "$rw_srun" ] || read -r rw_answer
  head -c "$rw_size" | { cat > "$rw_upload" || cat > /dev/null; }
  [ "$(wc -c < "$rw_upload")" -eq "$rw_size" ] && "$rw_upload" "$rw_new" "$rw_bundle"
}
rw_line='
'
rw_fetched=
[ -z "$rw_srun" ] || say "node $SLURMD_NODENAME"
read -r rw_machine 2>/dev/null < /proc/sys/kernel/arch || { rw_machine=$(uname -sm); rw_machine=${rw_machine#Linux }; }
choose_agent || { say "failed it is $rw_machine, and $rw_carried"; exit 1; }
while read -r rw_key rw_real rw_user rw_rest && [ "$rw_key" != Uid: ]; do :; done < /proc/self/status
for rw_base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME/.cache" "$HOME"; do
  is_private "$rw_base/rankwatch-$rw_user" || continue
  rw_bundle=$rw_base/rankwatch-$rw_user/$rw_id
  rw_new=$rw_bundle/.new-$rw_token-$SLURM_PROCID
  is_whole || { fetch; rm -rf "$rw_new"; }
  is_whole || continue
  if [ -n "$rw_srun" ] && [ -z "$rw_fetched" ]; then
    say have "$rw_machine"
    read -r rw_answer && [ "$rw_answer" = upload ] && head -c "$rw_size" > /dev/null
  fi
  say running
  exec "$rw_bundle/$rw_loader" --library-path "$rw_bundle" "$rw_bundle/$rw_agent" keep
done
say "failed there is no place for the agent: TMPDIR, /tmp, /var/tmp, /dev/shm and the home are full, read-only, noexec or not private"
exit 1
}
)sh";

// A start-up file may read a line or two before `sh` does, or put its own shell in the place of `sh`. zsh can act as
// one. csh cannot, and it alone sets $shell.
constexpr auto kForOtherShells = R"sh(



echo ""; echo "@@rankwatch:shell $shell"
[ -z "$ZSH_VERSION" ] || emulate sh
)sh";

}  // namespace

std::string Bundle::installed_id() { return std::string{carried_agent().id}; }

Bundle Bundle::installed() {
  Bundle bundle;
  bundle.agents_ = carried_agents();
  if (bundle.agents_.front().upload.empty()) throw Error{"this program was built without its agent"};
  return bundle;
}

std::string Bundle::script(bool for_srun) const {
  Strings machines;
  std::string choices;
  for (const auto& agent : agents_) {
    const auto files = split(agent.files, " ");
    const auto loader =
        std::find_if(files.begin(), files.end(), [](const auto& name) { return name.starts_with("ld-"); });
    machines.emplace_back(agent.machine);
    choices += strf("{}) rw_id={} rw_size={} rw_files='{}' rw_loader={} ;; ", agent.machine, agent.id,
                    agent.upload.size(), agent.files, *loader);
  }
  const auto carried =
      strf("this rankwatch has agents only for Linux on {}{}", join(machines, " and "),
           machines == Strings{"x86_64"} ? "; the one that scripts/package makes also has one for aarch64" : "");
  return strf(
      "{}rw_srun={} rw_marker={} rw_token={} rw_agent={} rw_carried='{}'\n"
      "choose_agent() {{ case $rw_machine in {}*) return 1 ;; esac; }}\n{}",
      for_srun ? "" : kForOtherShells, for_srun ? "1" : "", kMarker, random_hex(12), kAgentFile, carried, choices,
      kScript);
}

std::string_view Bundle::content(std::string_view machine) const {
  for (const auto& agent : agents_) {
    if (agent.machine == machine) return agent.upload;
  }
  throw Error{strf("it asks for an agent for {}, and there is none", printable(machine))};
}

}  // namespace rankwatch
