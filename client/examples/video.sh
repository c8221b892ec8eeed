#!/bin/bash
# Runs the pipeline of video.h on a video, with the example programs on PATH.
# Usage: slabd -- video.sh VIDEO DIRECTORY
set -euo pipefail

# Starts a stage again whenever it is killed.
keep() {
	until "$@"; do (($? > 128)) || return; done
}

mkdir -p "$2"
keep recorder "$2" >/dev/null &
keep detector &
keep detector &
keep viewer &
if ! keep decoder "$1"; then
	for queue in record detect preview; do
		until slabctl shutdown video $queue 2>/dev/null; do sleep 0.01; done
	done
	wait
	exit 1
fi
wait
slabctl destroy video
