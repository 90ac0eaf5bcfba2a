#!/bin/sh
# Elsewhere, one delete that blocked stalled the autoscaler. Every heartbeat then looked stale, and it restarted the
# whole cluster.
#
#   sh examples/faults/slow_cloud.sh
. "$(dirname "$0")/scene.sh"

ln -s "$here/cloud" cloud
set_mood() { echo "$1" >mood.new && mv mood.new mood; }
is_replaced() { [ ! -e "machines/$idle" ] && nodes_are ready 3; }

say "A pool keeps three machines, and two of them run a long task."
echo "{name: slow, provider: {type: command, program: ./cloud, poll: 1s}, node: {cpus: 1}, min: 3}" >pool.yaml
muster pool apply -f pool.yaml
await "the nodes" nodes_are ready 3
job=$(muster submit --name long --array 1-2 -- sh -c "$long_task")
await "the tasks" started 2
idle=$(ls machines | grep -vxF "$(cut -d' ' -f3 starts)")

say "The idle machine is removed, and the cloud answers neither that call nor any other."
set_mood hang
muster node remove "$idle"
await "the delete" grep -q '^hang terminate' calls
pause 12
show node list

for mood in crash nonsense; do
    say "Now each call to the cloud ends in: $mood."
    set_mood $mood
    await "such a call" grep -q "^$mood" calls
    pause 2
done
show why --pool slow

say "The cloud recovers. The machine is deleted, and another takes its place."
set_mood fine
await "the replacement" is_replaced
show node list
touch go
muster wait "$job"
expect "starts, as the tasks counted them" "$(wc -l <starts)" 2
expect "machines that were ever started" "$(ls nodes | wc -l)" 4
say "Survived."
