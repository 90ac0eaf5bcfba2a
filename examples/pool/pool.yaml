# Each node of this pool gets a script and a data file before its first task, and again if the file goes missing.
#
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
