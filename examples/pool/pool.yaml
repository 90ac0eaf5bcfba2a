# Each node of this pool gets a script and a data file before its first task, and again if the file goes missing.
#
#   muster server --data-dir /tmp/muster-demo/server        # in a shell of its own; an agent needs a server
#   export MUSTER_SERVER=127.0.0.1 MUSTER_TOKEN=$(cat /tmp/muster-demo/server/admin.token)
#   muster pool apply -f examples/pool/pool.yaml
#   muster agent --pool demo &
#   muster run --pool demo -- /tmp/muster-demo/tools/greet
name: demo
labels: {tools: greet}
files:
  /tmp/muster-demo/tools: ./tools
prepare:
  - name: greeting
    run: echo "hello from pool $MUSTER_POOL" > /tmp/muster-demo/greeting
    timeout: 1m
checks:
  - name: greeting
    run: test -s /tmp/muster-demo/greeting
    every: 10s
