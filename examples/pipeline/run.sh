#!/bin/sh
# Two jobs, of which the second starts only if the first succeeds. They meet in a folder, so on a cluster of
# several machines TMPDIR must be on a disk that all of them see.
#
#   sh examples/pipeline/run.sh
set -eu

here=$(dirname "$0")
shared=$(mktemp -d)
trap 'rm -r "$shared"' EXIT

square=$(muster submit -f "$here/square.yaml" --workdir "$shared")
muster run -f "$here/sum.yaml" --workdir "$shared" --after "$square"
