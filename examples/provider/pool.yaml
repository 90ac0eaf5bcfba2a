# A pool that grows and shrinks on this machine, so the warning that others cannot reach the server does not matter. It needs jq.
#
#   muster pool apply -f examples/provider/pool.yaml
#   muster run --pool example --array 1-6 -- sh -c 'sleep 5; echo "task $MUSTER_TASK_INDEX ran on $MUSTER_NODE"'
#   muster pool delete example
name: example
provider: {type: command, program: ./cloud, poll: 1s}
node: {cpus: 2, memory: 1GiB}
max: 3
idle_timeout: 5s
