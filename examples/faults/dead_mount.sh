#!/bin/sh
# Elsewhere, a registry's timeout failed the preparation of nodes for good. Later a mount died on every node, and they
# failed the rest of 400,000 tasks with exit code 125. So that this needs no root, a symbolic link plays the mount.
#
#   sh examples/faults/dead_mount.sh
. "$(dirname "$0")/scene.sh"
nodes=$(size 4 2)
tasks=$(size 1000 12)

mkdir share mounts
touch share/READY
cat >pool.yaml <<'POOL'
name: batch
prepare:
  - name: download
    run: cd "$SCENE"; test -e "$MUSTER_NODE.tried" || { touch "$MUSTER_NODE.tried"; echo "registry timed out"; exit 1; }
  - name: mount
    run: cd "$SCENE"; ls share/READY && ln -sfn ../share "mounts/$MUSTER_NODE"
checks:
  - {name: data, run: 'ls "$SCENE/mounts/$MUSTER_NODE/READY"', every: 2s, timeout: 10m}
POOL
# The second half of the tasks waits for `go`, so that the mount dies in the middle of the job.
task='cd "$SCENE"; echo $MUSTER_TASK_INDEX >>starts
until [ $MUSTER_TASK_INDEX -le $HALF ] || [ -e go ]; do sleep 0.2; done
cat "mounts/$MUSTER_NODE/READY" || exit 125
echo $MUSTER_TASK_INDEX >>finished'
has_no_open_attempt() { [ "$(attempts "$job" '.outcome == null')" -eq 0 ]; }
has_kept_the_error() { muster node logs n1 | grep 'registry timed out'; }

say "$nodes nodes join. The first preparation of each fails, and is tried again."
muster pool apply -f pool.yaml
for number in $(seq "$nodes"); do agent "n$number" --pool batch; done
await "the nodes" nodes_are ready "$nodes"
await "the step's output" has_kept_the_error

say "A job of $tasks tasks starts, with no retries."
job=$(muster submit --name render --array "1-$tasks" --env HALF=$((tasks / 2)) -- sh -c "$task")
await "half of the tasks" started $((tasks / 2 + 1))

say "The file server goes down, and the mount dies on every node."
mv share share.down
rm mounts/*
touch go
await "the quarantine" nodes_are quarantined "$nodes"
# A failure that is checked only after the repair would count as the task's own.
await "the verdict on every task that had started" has_no_open_attempt
pause 3
show why "$job"

say "The file server is back. Nobody touches Muster."
mv share.down share
muster wait "$job"
expect "tasks that finished, as they counted themselves" "$(sort -u finished | wc -l)" "$tasks"
expect "tasks that finished twice" "$(sort finished | uniq -d | wc -l)" 0
expect "failed attempts" "$(attempts "$job" '.outcome == "failed"')" 0
echo "spoiled by the mount, and run again for free: $(attempts "$job" '.outcome == "node_fault"')"
say "Survived."
