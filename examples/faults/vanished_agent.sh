#!/bin/sh
# Elsewhere, a node under heavy disk load dropped off its master. Its tasks ran on unseen, nothing was logged, and it
# could not connect again until the master was restarted.
#
#   sh examples/faults/vanished_agent.sh
. "$(dirname "$0")/scene.sh"

say "A node runs two long tasks."
agent busy
job=$(muster submit --name long --array 1-2 -- sh -c "$long_task")
is_seen_running() { [ "$(attempts "$job" '.outcome == "running"')" -eq 2 ]; }
await "the tasks" started 2
await "the server to hear of them" is_seen_running

for round in $(seq "$(size 2 1)"); do
    say "Its agent freezes, with its connection still open (round $round)."
    kill -s STOP "$(cat busy.pid)"
    [ -n "${QUICK:-}" ] || await "the server to notice" nodes_are unreachable 1
    show node list
    expect "tasks still shown as running" "$(attempts "$job" '.outcome == "running"')" 2

    say "The agent wakes."
    kill -s CONT "$(cat busy.pid)"
    await "the node" nodes_are ready 1
done

say "The tasks end. This is what the server and the agent have to say."
touch go
muster wait "$job"
show events --node busy
tail -n 4 busy.log
expect "starts, as the tasks counted them" "$(wc -l <starts)" 2
expect "attempts that did not succeed" "$(attempts "$job" '.outcome != "succeeded"')" 0
say "Survived."
