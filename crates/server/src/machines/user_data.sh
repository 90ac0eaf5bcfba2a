# Makes this machine a node of a Muster cluster. It needs no root, and is safe to run again.
export PATH="${PATH:-/usr/local/bin:/usr/bin:/bin}"
servers=$(printf %s "$MUSTER_SERVER" | tr , ' ')
tasks_umask=$(umask)
umask 077
set -f

say() { printf 'muster: %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null 2>&1; }

# The first folder that is this user's own, and in which a program can run.
usable() {
    mkdir -p "$1" 2>/dev/null || return 1
    case $1 in /var/tmp/*) [ ! -L "$1" ] && [ -O "$1" ] || return 1 ;; esac
    work=$1/boot.$$
    mkdir -p "$work/empty" 2>/dev/null || return 1
    printf '#!/bin/sh\n' >"$work/probe" && chmod 700 "$work/probe" && "$work/probe" 2>/dev/null && return
    rm -rf "$work"
    return 1
}
if [ -n "${MUSTER_DATA_DIR:-}" ]; then
    set -- "$MUSTER_DATA_DIR"
else
    state=${MUSTER_HOME:-${HOME:+$HOME/.local/state/muster}}
    set -- "${state:-/var/lib/muster}/machines/$MUSTER_AGENT_NAME" "/var/tmp/muster-$MUSTER_AGENT_NAME"
fi
folder=
for candidate; do
    usable "$candidate" && folder=$candidate && break
done
[ -n "$folder" ] || { say "cannot write and run a program in any of: $*"; exit 1; }
trap 'rm -rf "$work"' EXIT
export MUSTER_DATA_DIR="$folder"
agent=$folder/muster

# The token goes in a file, as every user can read a command line. Only the cluster's authority is trusted.
printf '%s\n' "$authority" >"$work/ca.pem"
printf 'header = "Authorization: Bearer %s"\n' "$MUSTER_TOKEN" >"$work/curlrc"
printf 'header = Authorization: Bearer %s\n' "$MUSTER_TOKEN" >"$work/wgetrc"
has curl || has wget || { say "this machine has neither curl nor wget"; exit 1; }

# fetch URL OUTPUT BODY [PROXY]
fetch() {
    if has curl; then
        no_proxy='' NO_PROXY='' curl -q -K "$work/curlrc" -fgsS --proxy "${4:-}" --cacert "$work/ca.pem" \
            --capath "$work/empty" --connect-timeout 10 --speed-time 60 --speed-limit 1 -o "$2" ${3:+--data-binary "@$3"} "$1"
    else
        way=use_proxy=off
        no_proxy='' WGETRC=$work/wgetrc wget -nv -e "${4:+https_proxy=}${4:-$way}" --ca-certificate="$work/ca.pem" \
            --ca-directory="$work/empty" --tries=1 --connect-timeout=10 --read-timeout=60 -O "$2" ${3:+"--post-file=$3"} "$1"
    fi 2>"$work/error"
}

# ask SERVER ROUTE OUTPUT [BODY]
# If its certificate is its owner's, or a clock is wrong, the server has another behind a tunnel to itself.
ask() {
    fetch "$1$2" "$3" "${4:-}" && return
    status=$?
    if has curl; then [ $status = 51 ] || [ $status = 60 ]; else [ $status = 5 ]; fi &&
        fetch "https://server.muster.internal$2" "$3" "${4:-}" "http://${1#https://}"
}

fail() {
    say "$1"
    printf %.2000s "$1" >"$work/cause"
    for pause in 0 2 10; do
        sleep $pause
        for server in $servers; do
            ask "$server" "$route/failure" "$work/answer" "$work/cause" && exit 1
        done
    done
    exit 1
}

is_whole() {
    if has sha256sum; then sum=$(sha256sum <"$1")
    elif has shasum; then sum=$(shasum -a 256 <"$1")
    elif has openssl; then sum=$(openssl dgst -sha256 <"$1")
    else
        say "nothing here computes a SHA-256, so the download rests on TLS alone"
        return
    fi
    case $sum in *"$2"*) return ;; esac
    echo "the download does not have the SHA-256 that the server gave" >"$work/error"
    return 1
}

download() {
    for server in $servers; do
        ask "$server" "$route/sha256" "$work/sha256" && read -r wanted <"$work/sha256" &&
            ask "$server" "$route/agent" "$work/muster" && is_whole "$work/muster" "$wanted" &&
            chmod 700 "$work/muster" && mv -f "$work/muster" "$agent" && return
    done
    return 1
}

tries=0
until [ -x "$agent" ] || download; do
    tries=$((tries + 1))
    cause="cannot download the agent from $MUSTER_SERVER: $(head -n 3 "$work/error" | tr '\n' ' ')"
    case $cause in *"error: 410"* | *"ERROR 410"*) say "$cause; the server has given this machine up"; exit 1 ;; esac
    [ $tries -lt 90 ] || fail "$cause"
    say "$cause; trying again"
    sleep $((tries < 10 ? tries : 10))
done

if ! said=$("$agent" --version 2>&1 </dev/null) || [ "${said%% *}" != muster ]; then
    rm -f "$agent"
    fail "the agent's program cannot run on this $(uname -sm) machine; give the pool an \`agent\` that can: $said"
fi
# A container ends with its first process.
if [ $$ = 1 ]; then
    rm -rf "$work"
    umask "$tasks_umask"
    exec "$agent" agent
fi
# A cloud's start-up service shares its cgroup, and the agent needs one of its own to limit the tasks' memory.
scope="systemd-run --quiet --scope --property=Delegate=yes --property=TasksMax=infinity"
[ -d /run/systemd/system ] && [ "$(id -u)" = 0 ] && $scope true >/dev/null 2>&1 </dev/null || scope=
said=$(umask "$tasks_umask" && $scope "$agent" agent --detach 2>&1 </dev/null) || fail "the agent did not start: $said"
say "$said"
