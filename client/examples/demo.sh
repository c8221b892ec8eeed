#!/bin/bash
# The tour that "make demo" gives. Usage: demo.sh BUILD_DIRECTORY
set -euo pipefail
build=$1
interval=500ms
if [[ $# -eq 1 ]]; then
	exec "$build/slabd" --reap-interval "$interval" -- "$0" "$build" inside
fi
PATH=$build:$build/examples:$PATH

echo "1. A cache grows and shrinks. This daemon reaps every $interval; the default is 30s."
spawner

file=$build/slabd
echo
echo "2. One process streams $file ($(wc -c <"$file") bytes) to another through a queue."
sent=$(sha256sum <"$file")
slabctl create chunks --size 16k --limit 8
slabctl send chunks copy <"$file" &
received=$(slabctl receive chunks copy | sha256sum)
wait $!
echo "  sent      ${sent%% *}"
echo "  received  ${received%% *}"
[[ $sent == "$received" ]]
echo "  The checksums match."

echo
echo "3. Four workers count primes, and are killed at random. Job 42 crashes each one that tries it."
workers 4 600 42 | sed 's/^/  /'
echo "  $ slabctl receive primes jobs/failed"
slabctl receive primes jobs/failed 2>&1 | sed 's/^/  /'
echo "  $ slabctl retry primes jobs"
slabctl retry primes jobs | sed 's/^/  /'
slabctl destroy --force primes

echo
echo "4. A process is killed while it holds objects."
slabctl create frames --size "3 MiB" --limit 8
coproc holder { exec holder frames 8; }
victim=$!
disown
read -r report <&"${holder[0]}"
echo "  $report:"
slabctl list | sed 's/^/    /'
kill -KILL "$victim"
until slabctl --json show frames | grep -q '"active_objects":0,'; do sleep 0.01; done
echo "  After kill -9, they are back:"
slabctl list | sed 's/^/    /'
