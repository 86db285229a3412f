# shellcheck shell=bash
# Completion for rankwatch, from its own help. Where that offers nothing, files are completed.
_rankwatch() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]} word help choices commands=()
  COMPREPLY=()
  help=$("${COMP_WORDS[0]}" --help 2>/dev/null)
  for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
    [ "$word" != -- ] || return 0
    [[ $word =~ ^[a-z]+$ && $help == *Subcommands:*$'\n'"  $word  "* ]] || continue
    commands+=("$word")
    help=$("${COMP_WORDS[0]}" "${commands[@]}" --help 2>/dev/null)
  done
  if [[ $current == -* ]]; then
    choices=$(grep -oE '^  -[^ ]*(, -[^ :]*)*' <<<"$help" | tr ',:' '  ')
  elif [[ $previous =~ ^--[a-z-]+$ ]]; then
    choices=$(sed -n "s/^  $previous \([a-z0-9]\+|[a-z0-9|]\+\).*/\1/p" <<<"$help" | tr '|' ' ')
  else
    choices=$(sed -n '/^Subcommands:/,$ s/^  \([a-z]\+\)  .*/\1/p' <<<"$help")
  fi
  for word in $choices; do
    [[ $word != "$current"* ]] || COMPREPLY+=("$word")
  done
}
complete -o default -F _rankwatch rankwatch
