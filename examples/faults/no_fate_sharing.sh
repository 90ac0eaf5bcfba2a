#!/bin/sh
# Elsewhere, a helper process took its node down by mistake, and with it a training run on 64 nodes. No log said why.
#
#   sh examples/faults/no_fate_sharing.sh
. "$(dirname "$0")/scene.sh"
nodes=$(size 64 2)

say "A gang runs on $nodes nodes, and another task beside it."
for number in $(seq "$nodes"); do agent "n$number"; done
await "the nodes" nodes_are ready "$nodes"
gang=$(muster submit --name train --nodes "$nodes" -- sh -c "$long_task")
await "the gang" started "$nodes"
single=$(muster submit --name single -- sh -c "$long_task")
await "the other task" started $((nodes + 1))

say "The keeper of the other task, which is its parent process, gets kill -9."
kill -s KILL "$(awk -v job="$single" '$1 == job { print $4 }' starts)"
await "its second start" started $((nodes + 2))

say "Every agent gets kill -9, and is started again."
for number in $(seq "$nodes"); do
    pid=$(cat "n$number.pid")
    kill -s KILL "$pid"
    wait "$pid" 2>/dev/null || true
done
pause 2
for number in $(seq "$nodes"); do agent "n$number"; done

say "The tasks end."
touch go
muster wait "$gang"
muster wait "$single"
show job tasks "$single"
muster job tasks "$single" --json | jq -r '.[0].attempts[0] | "its first attempt: \(.outcome): \(.reason)"'
expect "starts of the gang's members, as they counted them" "$(grep -c "^$gang " starts)" "$nodes"
expect "starts of the other task" "$(grep -c "^$single " starts)" 2
expect "lost attempts that it was not charged for" "$(attempts "$single" '.outcome == "lost" and (.charged | not)')" 1
say "Survived."
