# shellcheck shell=bash
# What the demos of servers share. It follows common.sh.

port=$(python3 -c 'import socket; s = socket.socket(); s.bind(("127.0.0.1", 0)); print(s.getsockname()[1])')
enclave=
trap '[[ -z $enclave ]] || kill -9 "$enclave"' EXIT

# Runs a server in the background, with its output in server.log, and waits until it takes connections. If
# server_output names a file, the standard output goes there instead.
start_server() {
    announce occlum run --stats "$@"
    truncate --size 0 server.log "${server_output:-server.log}"
    occlum run --stats "$@" >>"${server_output:-server.log}" 2>>server.log </dev/null &
    enclave=$!
    until (: <>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; do
        kill -0 "$enclave" 2>/dev/null || { enclave= && fail "the server did not start: $(cat server.log)"; }
        sleep 0.05
    done
}

# Sends the enclave the signal $1, and checks that it ends with the status $2.
stop_server() {
    local status=0
    show kill "-$1" "$enclave"
    wait "$enclave" 2>/dev/null || status=$?
    enclave=
    ((status == $2)) || fail "the server ended with status $status: $(cat server.log)"
}

show_stats() {
    grep -E '^occlum: [a-z]' server.log
}
