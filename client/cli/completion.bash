# shellcheck shell=bash
# Completion for slabctl. Verbs and options come from its help, and cache names from the daemon.
_slabctl() {
	local current=${COMP_WORDS[COMP_CWORD]} verb='' operands=0 socket=() words='' i word

	for ((i = 1; i < COMP_CWORD; i++)); do
		word=${COMP_WORDS[i]}
		[[ ${COMP_WORDS[i + 1]} == = ]] && ((i++))
		if [[ $word == --* ]] && "$1" ${verb:+"$verb"} --help 2>/dev/null | grep -q -- "^  $word [A-Z]"; then
			[[ $word == --socket ]] && socket=(--socket "${COMP_WORDS[i + 1]}")
			((++i < COMP_CWORD)) || return 0
		elif [[ $word != -* && $verb ]]; then
			((++operands))
		elif [[ $word != -* ]]; then
			verb=$word
		fi
	done

	if [[ $current == -* ]]; then
		words=$("$1" ${verb:+"$verb"} --help 2>/dev/null | awk '/^  --/ { print $1 }')
	elif [[ ! $verb ]]; then
		words=$("$1" --help | awk '/^  [a-z]/ { print $1 }')
	elif ((!operands)) && [[ $verb != create ]] && "$1" --help | grep -q -- "^  $verb \[\?CACHE"; then
		words=$("$1" "${socket[@]}" --timeout 1s list 2>/dev/null | awk 'NR > 1 { print $1 }')
	fi
	mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}
complete -o default -F _slabctl slabctl
