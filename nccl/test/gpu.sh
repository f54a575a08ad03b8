#!/usr/bin/env bash
# Checks libnccl.so.2 on a GPU, from C and from PyTorch. It needs no Go. Processes that share a GPU
# need a running MPS daemon.
#
#   nccl/test/gpu.sh LIBRARY_FOLDER [PART...]
#
# The parts are c, torch2, torch4 and exit, and all of them run by default. Logs stay in LOGS.
set -uo pipefail
[ $# -ge 1 ] || { sed -n '2,7s/^# \?//p' "$0" >&2 && exit 2; }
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
export GOCCL_SOCKET_IFNAME=lo GLOO_SOCKET_IFNAME=lo OMP_NUM_THREADS=1

# folder_of prints the first of the folders that holds a file.
folder_of() {
  local file=$1 folder
  shift
  for folder; do
    [ -f "$folder/$file" ] && echo "$folder" && return
  done
  echo "cannot find $file in: $*" >&2
  return 1
}

part_c() {
  local site cuda nccl toolkit
  site=$("$python" -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
  toolkit=${CUDA_HOME:-$(dirname "$(command -v nvcc)")/..}
  cuda=$(folder_of cuda_runtime.h {"$toolkit",/usr/local/cuda}/{include,targets/*/include} /usr/include) || return
  nccl=$(folder_of nccl.h "${NCCL_HOME:-/usr}/include" "$site/nvidia/nccl/include" "$cuda") || return
  grep -h 'define NCCL_VERSION_CODE' "$nccl/nccl.h"
  cc -std=gnu11 -D_GNU_SOURCE -DON_GPU -O1 -g -pthread -isystem "$nccl" -isystem "$cuda" -o "$work/groups" \
    "$here/groups.c" "$library" -Wl,-rpath,"$(dirname "$library")" -ldl || return
  # The preload wins over any NCCL on LD_LIBRARY_PATH. Each rank's streams need queues of their own.
  CUDA_DEVICE_MAX_CONNECTIONS=32 timeout -k 5 60 env LD_PRELOAD="$library" "$work/groups" 4 50
}

# ranks runs processes of pytorch.py, and shows their output rank by rank.
ranks() {
  local size=$1 store=$work/store$RANDOM rank pids=() status=0
  shift
  for ((rank = 0; rank < size; rank++)); do
    RANK=$rank WORLD_SIZE=$size timeout -k 5 80 env LD_PRELOAD="$library" \
      "$python" "$here/pytorch.py" "$store" "$@" >"$work/rank$rank" 2>&1 &
    pids+=($!)
  done
  for rank in "${!pids[@]}"; do
    wait "${pids[rank]}" || { echo "FAIL rank $rank ended with status $?" && status=1; }
  done
  for rank in "${!pids[@]}"; do
    echo "-- rank $rank" && cat "$work/rank$rank"
  done
  grep -q "serving NCCL's interface" "$work/rank0" || { echo "FAIL the log does not show goccl in use" && status=1; }
  return $status
}

failed=()
[ $# -ge 1 ] || set -- c torch2 torch4 exit
for part; do
  start=$SECONDS
  case $part in
    c) part_c ;;
    torch2) ranks 2 ;;
    torch4) ranks 4 --eager ;;
    exit) TORCH_NCCL_USE_COMM_NONBLOCKING=1 ranks 2 --brief ;;
    *) echo "there is no part $part" && false ;;
  esac >"$logs/$part.log" 2>&1
  status=$?
  echo "== $part: status $status after $((SECONDS - start)) s"
  if [ $status = 0 ]; then
    grep -E '^\[0\] |failures$|level=WARN' "$logs/$part.log"
  else
    failed+=("$part")
    cat "$logs/$part.log"
  fi
done
echo "== failed: ${failed[*]:-none}"
[ ${#failed[@]} = 0 ]
