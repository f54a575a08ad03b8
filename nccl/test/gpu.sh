#!/usr/bin/env bash
# Checks libnccl.so.2 on a GPU, from C and from PyTorch. It needs no Go. Processes that share a GPU
# need a running MPS daemon.
#
#   nccl/test/gpu.sh LIBRARY_FOLDER [PART...]
#
# The parts are c, recent, conformance, conformance_nodes, torch2, torch4 and exit, which run by default,
# and replays, which kills ranks and so must run without MPS. recent needs the headers of NCCL 2.32.
# The conformance parts also pass on NVIDIA's library; SECTIONS can name some of theirs. Logs stay in LOGS.
set -uo pipefail
[ $# -ge 1 ] || { sed -n '2,9s/^# \?//p' "$0" >&2 && exit 2; }
here=$(cd "$(dirname "$0")" && pwd)
library=$(realpath -e "$1/libnccl.so.2") || exit 2
shift
python=${PYTHON:-python3}
work=$(mktemp -d) || exit
trap 'rm -rf "$work"' EXIT
logs=${LOGS:-$work}
mkdir -p "$logs"

# Kernels give up before anything is killed: a client that dies in mid-kernel spoils the MPS server.
export GOCCL_TIMEOUT=${GOCCL_TIMEOUT:-15} GOCCL_LOG=${GOCCL_LOG:-info} GOCCL_DEVICE=cuda
export GOCCL_SOCKET_IFNAME=lo

# program builds one of the C programs, and runs it with the other arguments.
program() {
  "$here/cc.sh" -DON_GPU -o "$work/$1" "$here/$1.c" "$library" -Wl,-rpath,"$(dirname "$library")" || return
  # The preload wins over any NCCL on LD_LIBRARY_PATH.
  timeout -k 5 60 env LD_PRELOAD="$library" "$work/$1" "${@:2}" 50
}

# conformance runs four processes of conformance.c, with that many on a node.
conformance() {
  local sections
  read -ra sections <<<"${SECTIONS:-}"
  # NVIDIA's library may need a newer libstdc++ than the linker finds.
  [ -x "$work/conformance" ] || "$here/cc.sh" -DON_GPU -o "$work/conformance" "$here/conformance.c" "$library" \
    -Wl,-rpath,"$(dirname "$library")" -Wl,--allow-shlib-undefined || return
  # A split runs beside its parent, so each rank gets half of its share of the SMs.
  "$python" "$here/../../bench/peers/ranks.py" --library "$library" --ranks-per-node "$1" --blocks 16 --limit 120 -- \
    "$work/conformance" all 25 "${sections[@]}"
}

# ranks runs that many processes of torch_calls.py.
ranks() {
  "$python" "$here/../../bench/peers/ranks.py" --library "$library" --ranks "$1" --limit 80 -- \
    "$python" "$here/torch_calls.py" "${@:2}"
}

failed=()
[ $# -ge 1 ] || set -- c recent conformance conformance_nodes torch2 torch4 exit
for part; do
  start=$SECONDS
  case $part in
    c) CUDA_DEVICE_MAX_CONNECTIONS=32 program groups 4 ;; # each rank's streams need queues of their own
    recent) CUDA_DEVICE_MAX_CONNECTIONS=32 program recent ;;
    replays) program absent replays ;;
    conformance) conformance 4 ;;
    conformance_nodes) conformance 2 ;;
    torch2) ranks 2 ;;
    torch4) ranks 4 --eager ;;
    exit) TORCH_NCCL_USE_COMM_NONBLOCKING=1 ranks 2 --brief ;;
    *) echo "there is no part $part" && false ;;
  esac >"$logs/$part.log" 2>&1
  status=$?
  echo "== $part: status $status after $((SECONDS - start)) s"
  if [ $status = 0 ]; then
    grep -E '^\[0\] |failures$|^served by|level=WARN' "$logs/$part.log" | grep -v '] begin '
  else
    failed+=("$part")
    case $part in # four ranks' start-up messages would bury the list of failures
      conformance*) grep -Ev 'NCCL INFO|level=INFO|\] begin |^\[[1-3]\] (ok|window)|^$' "$logs/$part.log" ;;
      *) cat "$logs/$part.log" ;;
    esac
  fi
done
echo "== failed: ${failed[*]:-none}"
[ ${#failed[@]} = 0 ]
