#!/usr/bin/env bash
# Prints the manual page of the rankwatch at $1, from its own help.
set -euo pipefail
rankwatch=$1

commands_of() { "$rankwatch" "$@" --help | sed -n '/^Subcommands:/,$ s/^  \([a-z]\+\)  .*/\1/p'; }

describe() {
  local command
  echo ".SS rankwatch $*"
  "$rankwatch" "$@" --help | sed 's/\\/\\e/g; s/-/\\-/g; s/\[,/\\:&/g' | awk '
    /^(Options|Positionals|Subcommands):|^  \\-h,|^$/ { next }
    /^   / { sub(/^ +/, ""); print "\\&" $0; next }
    /^  / { sub(/^  /, ""); print ".TP"; sub(/  +/, "\n\\\\\\&"); print ".B " $0; next }
    { print ".PP\n\\&" $0 }'
  for command in $(commands_of "$@"); do describe "$@" "$command"; done
}

cat <<END
.TH RANKWATCH 1 "" "$("$rankwatch" --version)"
.nh
.ad l
.SH NAME
rankwatch \\- start a cluster job, and say why it died or hung
.SH SYNOPSIS
.B rankwatch run
[OPTIONS] \\-\\- COMMAND...
.br
.B rankwatch watch
[OPTIONS] \\-\\- COMMAND...
.br
.B rankwatch
COMMAND [OPTIONS]
.SH DESCRIPTION
rankwatch starts an agent on each node over SSH, Slurm or its own daemon. The agents start the ranks and watch them.
On a hang or a crash, the report names the rank, the host, the line and the cause.
The job needs no change, and the nodes need nothing installed.
.SH COMMANDS
END
for command in $(commands_of); do describe "$command"; done
cat <<'END'
.SH EXIT STATUS
.B run
exits with 0, or with the culprit's status; with 124 if it ended the job for a hang, 125 if it could not do its part,
and 126 or 127 if the command cannot be run or is not found. The other commands exit with 2 if they have no result.
.SH FILES
.TP
.B rankwatch\-runs/
The evidence of each run.
.TP
.B ~/.config/rankwatch/
The key for the daemon.
.TP
.B /etc/rankwatch/defaults.conf, ~/.config/rankwatch/defaults.conf, .rankwatch.conf
Defaults for options, as lines of NAME = VALUE. Variables such as RANKWATCH_HANG_TIMEOUT win over them.
.SH SEE ALSO
The whole manual is in share/doc/rankwatch, under the same prefix as this page.
END
