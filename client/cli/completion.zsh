#compdef slabctl
# Verbs and options come from slabctl's help, and cache names from the daemon.
local program=$words[1] verb i
local -a socket candidates
local -i operands

for ((i = 2; i < CURRENT; i++)); do
	if [[ $words[i] == --socket=* ]]; then
		socket=($words[i])
	elif [[ $words[i] == --* ]] && $program $verb --help 2>/dev/null | grep -q -- "^  $words[i] [A-Z]"; then
		[[ $words[i] == --socket ]] && socket=(--socket $words[i+1])
		((++i < CURRENT)) || { _files; return }
	elif [[ $words[i] != -* && -n $verb ]]; then
		((++operands))
	elif [[ $words[i] != -* ]]; then
		verb=$words[i]
	fi
done

if [[ $words[CURRENT] == -* ]]; then
	candidates=($($program $verb --help 2>/dev/null | awk '/^  --/ { print $1 }'))
elif [[ -z $verb ]]; then
	candidates=($($program --help | awk '/^  [a-z]/ { print $1 }'))
elif ((!operands)) && [[ $verb != create ]] && $program --help | grep -q -- "^  $verb \[\?CACHE"; then
	candidates=($($program $socket --timeout 1s list 2>/dev/null | awk 'NR > 1 { print $1 }'))
elif [[ $verb == put ]]; then
	_files
	return
fi
compadd -a candidates
