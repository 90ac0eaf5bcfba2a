# What the stories share: a folder, a server on a free loopback port, and the end of all that they started.
# With QUICK=1 a story is small, makes no pause for the reader, and waits longer for each step.
set -eu

for program in muster jq setsid; do
    command -v $program >/dev/null || { echo "this needs $program on the PATH" >&2; exit 2; }
done
here=$(cd "$(dirname "$0")" && pwd)
scene=$(mktemp -d)
began=$(date +%s)
cd "$scene"
touch starts server.log
for variable in $(env | grep -o '^MUSTER_[A-Z_]*'); do unset "$variable"; done
export MUSTER_HOME="$scene/home" DOCKER_HOST="unix://$scene/no-docker"

# size FULL QUICK
size() { if [ -n "${QUICK:-}" ]; then echo "$2"; else echo "$1"; fi; }
pause() { sleep "$(size "$1" 0)"; }
say() { printf '\n[%2ds] %s\n' $(($(date +%s) - began)) "$*"; }
show() { echo "\$ muster $*" && muster "$@"; }

fail() {
    echo "FAILED: $*" >&2
    tail -n 20 ./*.log >&2
    exit 1
}

# await WHAT COMMAND...
await() {
    what=$1 since=$(date +%s) told=
    shift
    until "$@"; do
        waited=$(($(date +%s) - since))
        [ $waited -lt "$(size 120 600)" ] || fail "gave up waiting for $what after $waited s"
        [ $waited -lt 20 ] || [ -n "$told" ] || { told=1 && echo "still waiting for $what" >&2; }
        sleep 0.3
    done
}

# expect WHAT FOUND WANTED
expect() {
    [ "$2" = "$3" ] || fail "$1: $2, and not $3"
    echo "ok: $1: $2"
}

# Every process of the story inherits SCENE, and no other has this value.
ours() { grep -lszxF "SCENE=$scene" /proc/[0-9]*/environ | cut -d/ -f3; }

# Idle keepers leave by themselves after their agent, and take their cgroups along.
clear_scene() {
    trap '' INT TERM HUP PIPE
    touch go
    rounds=0 quiet=0
    while [ $quiet -lt 2 ]; do
        rounds=$((rounds + 1)) quiet=$((quiet + 1))
        if [ $rounds -lt 50 ]; then signal=TERM; else signal=KILL; fi
        for pid in $(ours); do
            quiet=0
            { kill -s $signal "$pid" && kill -s CONT "$pid"; } 2>/dev/null || true
        done
        sleep 0.2
    done
    cd / && rm -rf "$scene"
}
trap clear_scene EXIT
trap 'exit 130' INT TERM HUP PIPE

# agent NAME [FLAG...] starts one, and leaves its pid in NAME.pid.
agent() {
    SCENE=$scene setsid muster agent --token-file "$scene/server/join.token" --data-dir "$scene/nodes/$1" \
        --address 127.0.0.1 --cpus 2 --name "$@" >>"$1.log" 2>&1 &
    echo $! >"$1.pid"
}

nodes_that_are() { muster node list --json | jq -r --arg state "$1" '.[] | select(.state == $state).name'; }
# nodes_are STATE COUNT
nodes_are() { [ "$(nodes_that_are "$1" | wc -l)" -eq "$2" ]; }
started() { [ "$(wc -l <starts)" -ge "$1" ]; }
# attempts JOB CONDITION counts those for which jq finds it true.
attempts() { muster job tasks "$1" --json | jq "[.[].attempts[] | select($2)] | length"; }

# A task that notes its own start, with its keeper's pid, and runs until there is a file named `go`.
long_task='echo "$MUSTER_JOB_ID $MUSTER_TASK_INDEX $MUSTER_NODE $PPID" >>"$SCENE/starts"
until [ -e "$SCENE/go" ]; do sleep 0.5; done'

SCENE=$scene setsid muster server --data-dir "$scene/server" --listen 127.0.0.1:0 --lost-after "$(size 2m 1h)" \
    >>server.log 2>&1 &
server=$!
is_listening() { grep -q 'listening on' server.log || { kill -0 $server || fail "the server has ended"; false; }; }
await "the server" is_listening
MUSTER_SERVER=$(sed -n 's/.*listening on \([^,]*\),.*/\1/p' server.log)
MUSTER_TOKEN=$(cat server/admin.token)
export MUSTER_SERVER MUSTER_TOKEN
