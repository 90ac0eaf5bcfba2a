#!/bin/sh
# Elsewhere, one node died while a pool grew to 50. Every new node then spent minutes dialling it, missed its
# heartbeats, and was declared dead.
#
#   sh examples/faults/join_after_death.sh
. "$(dirname "$0")/scene.sh"
nodes=$(size 50 3)

ln -s "$here/cloud" cloud
grow_to() {
    echo "{name: grow, provider: {type: command, program: ./cloud, poll: 1s}, node: {cpus: 1}, min: $1}" >pool.yaml
    muster pool apply -f pool.yaml
}
others_are_ready() { [ "$(nodes_that_are ready | grep -cvxF "$victim")" -eq "$1" ]; }

say "A pool has one node."
grow_to 1
await "the first node" nodes_are ready 1
victim=$(ls machines)

say "It is told to grow to $nodes, and $victim gets kill -9. The cloud goes on listing it as running."
grow_to "$nodes"
kill -s KILL "$(cat "machines/$victim")"
await "the others" others_are_ready $((nodes - 1))

say "The other $((nodes - 1)) have joined. Now the cloud notices too, and the dead machine is replaced."
touch "$victim.dead"
await "its replacement" others_are_ready "$nodes"
await "the cloud to delete $victim" test ! -e "machines/$victim"
show pool list
expect "machines that were ever started" "$(ls nodes | wc -l)" $((nodes + 1))
expect "machines in the cloud" "$(ls machines | wc -l)" "$nodes"
say "Survived."
