#include "launcher/starters/bundle_upload.h"

#include <sys/stat.h>

#include <algorithm>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"
#include "common/wire/messages.h"

namespace rankwatch {
namespace {

constexpr auto kPackedFile = "content.zst";  // made by cmake/bundle.cmake, with the files in the same order

// A cache that others can write to, or put another in the place of, is passed over.
// Nodes may share the directory, so files get their names only once they are whole. A noexec mount is found by running
// something there. Starting a program costs more than all else here, so /proc is read where it can be. The agent comes
// first in the content, which is then cut down to it.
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
is_whole() { for rw_file in $rw_files; do [ -x "$rw_bundle/${rw_file%:*}" ] || return 1; done; }
receive() { head -c "$1" | { $2 > "$rw_new/$rw_agent"; cat > /dev/null; }; }
unpack() {
  rw_at=0
  for rw_file in $rw_files; do
    if [ "$rw_at" = 0 ]; then
      rw_first=${rw_file#*:}
    else
      tail -c "+$((rw_at + 1))" "$rw_new/$rw_agent" | head -c "${rw_file#*:}" > "$rw_new/${rw_file%:*}" || return 1
    fi
    rw_at=$((rw_at + ${rw_file#*:}))
  done
  dd if=/dev/null of="$rw_new/$rw_agent" bs=1 seek="$rw_first" 2>/dev/null &&
    chmod 700 "$rw_new"/* && mv -f "$rw_new"/* "$rw_bundle"
}
fetch() {
  trap 'rm -rf "$rw_new"; exit 1' HUP PIPE TERM
  mkdir -p "$rw_new" && echo : > "$rw_new/$rw_agent" && chmod 700 "$rw_new/$rw_agent" &&
    "$rw_new/$rw_agent" 2>/dev/null || return 1
  rw_fetched=1
  if [ -z "$rw_srun" ] && command -v zstd > /dev/null; then
    say send zstd
    receive "$rw_packed" 'zstd -dqc'
  else
    say send
    [ -z "$rw_srun" ] || read -r rw_answer
    receive "$rw_size" cat
  fi
  [ "$(wc -c < "$rw_new/$rw_agent")" -eq "$rw_size" ] && unpack
}
rw_line='
'
rw_fetched=
[ -z "$rw_srun" ] || say "node $SLURMD_NODENAME"
read -r rw_machine 2>/dev/null < /proc/sys/kernel/arch && rw_machine="Linux $rw_machine" || rw_machine=$(uname -sm)
[ "$rw_machine" = "Linux x86_64" ] || { say "failed it runs $rw_machine, and the agent needs Linux x86_64"; exit 1; }
while read -r rw_key rw_real rw_user rw_rest && [ "$rw_key" != Uid: ]; do :; done < /proc/self/status
for rw_base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME/.cache" "$HOME"; do
  is_private "$rw_base/rankwatch-$rw_user" || continue
  rw_bundle=$rw_base/rankwatch-$rw_user/$rw_id
  rw_new=$rw_bundle/.new-$rw_token-$SLURM_PROCID
  is_whole || { fetch; rm -rf "$rw_new"; }
  is_whole || continue
  if [ -n "$rw_srun" ] && [ -z "$rw_fetched" ]; then
    say have
    read -r rw_answer && [ "$rw_answer" = upload ] && head -c "$rw_size" > /dev/null
  fi
  say running
  exec "$rw_bundle/$rw_loader" --library-path "$rw_bundle" "$rw_bundle/$rw_agent" keep
done
say "failed there is no place for the agent: TMPDIR, /tmp, /var/tmp, /dev/shm and the home are full, read-only, noexec or not private"
exit 1
}
)sh";

}  // namespace

Bundle Bundle::installed() {
  const auto program = read_link("/proc/self/exe");
  const auto folder = program.substr(0, program.rfind('/'));
  Bundle bundle;
  bundle.directory_ = folder.substr(0, folder.rfind('/')) + "/libexec/rankwatch";
  bundle.id_ = read_file(bundle.directory_ + "/id").value_or("");
  for (const auto& name : list_directory(bundle.directory_)) {
    struct stat status {};
    if (name == "id" || ::stat(strf("{}/{}", bundle.directory_, name).c_str(), &status) != 0) continue;
    (name == kPackedFile ? bundle.packed_ : bundle.plain_)
        .files.push_back({.name = name, .size = static_cast<std::size_t>(status.st_size)});
  }
  if (bundle.id_.empty() || bundle.packed_.files.empty())
    throw Error{"the agent is missing from " + bundle.directory_, "install rankwatch whole, with `cmake --install`"};
  std::sort(bundle.plain_.files.begin(), bundle.plain_.files.end(), [](const File& a, const File& b) {
    return std::pair{a.name != kAgentFile, a.name} < std::pair{b.name != kAgentFile, b.name};
  });
  return bundle;
}

std::string Bundle::script(bool for_srun) const {
  Strings files;
  std::size_t size = 0;
  for (const auto& file : plain_.files) {
    files.push_back(strf("{}:{}", file.name, file.size));
    size += file.size;
  }
  return strf(
      "rw_srun={} rw_marker={} rw_id={} rw_token={} rw_size={} rw_packed={} rw_files='{}' rw_loader={} rw_agent={}\n{}",
      for_srun ? "1" : "", kMarker, id_, random_hex(12), size, packed_.files.at(0).size, join(files, " "), kLoaderFile,
      kAgentFile, kScript);
}

const std::string& Bundle::content(bool is_packed) {
  auto& form = is_packed ? packed_ : plain_;
  if (!form.content.empty()) return form.content;
  std::string whole;
  for (const auto& file : form.files) {
    const auto bytes = read_file(directory_ + "/" + file.name);
    if (!bytes || bytes->size() != file.size)
      throw Error{strf("{}/{} cannot be read, or has just changed", directory_, file.name)};
    whole += *bytes;
  }
  return form.content = std::move(whole);
}

}  // namespace rankwatch
