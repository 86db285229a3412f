#compdef rankwatch
# Completion for rankwatch: bash's, which is installed under the same prefix.
local script=${functions_source[_rankwatch]:A:h:h:h}/bash-completion/completions/rankwatch
local -a found
found=(${(f)"$(bash -c '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _rankwatch; printf "%s\n" "${COMPREPLY[@]}"' \
  $script "${(@)words[1,CURRENT]}")"})
if (($#found)); then compadd -a found; else _files; fi
