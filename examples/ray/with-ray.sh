#!/bin/sh
# Makes a Ray cluster of a gang, and runs the arguments on rank 0. Muster ends all of Ray's processes with the gang.
set -eu
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN="$MUSTER_GANG_SECRET"
head=$MASTER_ADDR:$MASTER_PORT
own=$(echo "$MUSTER_NODE_ADDRS" | cut -d, -f$((MUSTER_NODE_RANK + 1)))

start() {
    ray start --node-ip-address="$own" --num-cpus="$CPUS" --num-gpus="$GPUS" --disable-usage-stats "$@"
}

if [ "$MUSTER_NODE_RANK" = 0 ]; then
    start --head --port="$MASTER_PORT" --include-dashboard=false
    RAY_ADDRESS=$head exec "$@"
fi
# By default a worker waits 40 s for the head, which a busy node may need longer to start. This is five minutes.
export RAY_NUM_REDIS_GET_RETRIES=150
start --address="$head" --block
