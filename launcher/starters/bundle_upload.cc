#include "launcher/starters/bundle_upload.h"

#include <sys/stat.h>

#include "common/base/error.h"
#include "common/base/files.h"
#include "common/base/random.h"
#include "common/base/strf.h"
#include "common/wire/bundle.h"
#include "common/wire/messages.h"

namespace rankwatch {
namespace {

// A cache that others can write to, or put another in the place of, is passed over.
// Nodes may share the directory, so files get their names only once they are whole. A noexec mount is found by running
// something there. Touching the files keeps cleaners of /tmp away from a bundle in use.
constexpr auto kScript = R"sh({
say() { printf '\n%s%s\n' "$rw_marker" "$*"; }
is_private() {
  [ -e "$1" ] || mkdir -m 700 "$1" 2>/dev/null
  [ -O "$1" ] && [ ! -h "$1" ] || return 1
  case $(ls -ldL "${1%/*}/" "$1" 2>/dev/null) in
    d????[-]??[-]*"$rw_line"drwx--[-S]---* | d????????[tT]*"$rw_line"drwx--[-S]---*) ;;
    *) return 1 ;;
  esac
}
is_whole() { for rw_file in $rw_files; do [ -x "$rw_bundle/${rw_file%:*}" ] || return 1; done; }
unpack() {
  rw_at=1
  for rw_file in $rw_files; do
    tail -c "+$rw_at" "$rw_new" | head -c "${rw_file#*:}" > "$rw_new.file" && chmod 700 "$rw_new.file" &&
      mv -f "$rw_new.file" "$rw_bundle/${rw_file%:*}" || return 1
    rw_at=$((rw_at + ${rw_file#*:}))
  done
}
fetch() {
  trap 'rm -f "$rw_new" "$rw_new.file"; exit 1' HUP PIPE TERM
  mkdir -p "$rw_bundle" && echo : > "$rw_new" && chmod 700 "$rw_new" && "$rw_new" 2>/dev/null || return 1
  say send
  [ -z "$rw_srun" ] || read -r rw_answer
  rw_fetched=1
  head -c "$rw_size" | { cat > "$rw_new"; cat > /dev/null; }
  [ "$(wc -c < "$rw_new")" -eq "$rw_size" ] && unpack
}
rw_line='
'
rw_fetched=
[ -z "$rw_srun" ] || say "node $SLURMD_NODENAME"
rw_machine=$(uname -sm)
[ "$rw_machine" = "Linux x86_64" ] || { say "failed it runs $rw_machine, and the agent needs Linux x86_64"; exit 1; }
rw_user=$(id -u)
for rw_base in "${TMPDIR:-/tmp}" /tmp /var/tmp /dev/shm "$HOME/.cache" "$HOME"; do
  is_private "$rw_base/rankwatch-$rw_user" || continue
  rw_bundle=$rw_base/rankwatch-$rw_user/$rw_id
  rw_new=$rw_bundle/.new-$rw_token-$SLURM_PROCID
  is_whole || { fetch; rm -f "$rw_new" "$rw_new.file"; }
  is_whole || continue
  touch "$rw_bundle"/*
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
  if (bundle.id_.empty())
    throw Error{"the agent is missing from " + bundle.directory_, "install rankwatch whole, with `cmake --install`"};
  for (const auto& name : list_directory(bundle.directory_)) {
    struct stat status {};
    if (name != "id" && ::stat(strf("{}/{}", bundle.directory_, name).c_str(), &status) == 0) {
      bundle.files_.push_back({.name = name, .size = static_cast<std::size_t>(status.st_size)});
    }
  }
  return bundle;
}

std::string Bundle::script(bool for_srun) const {
  Strings files;
  std::size_t size = 0;
  for (const auto& file : files_) {
    files.push_back(strf("{}:{}", file.name, file.size));
    size += file.size;
  }
  return strf("rw_srun={} rw_marker={} rw_id={} rw_token={} rw_size={} rw_files='{}' rw_loader={} rw_agent={}\n{}",
              for_srun ? "1" : "", kMarker, id_, random_hex(12), size, join(files, " "), kLoaderFile, kAgentFile,
              kScript);
}

const std::string& Bundle::content() {
  if (!content_.empty()) return content_;
  std::string whole;
  for (const auto& file : files_) {
    const auto bytes = read_file(directory_ + "/" + file.name);
    if (!bytes || bytes->size() != file.size)
      throw Error{strf("{}/{} cannot be read, or has just changed", directory_, file.name)};
    whole += *bytes;
  }
  return content_ = std::move(whole);
}

}  // namespace rankwatch
