#!/bin/bash
# Vets this module and builds its test binary, with the toolkit at CUDA_HOME. That needs no GPU,
# but running the binary does.
#
#   interop/gorgonia/build.sh [OUTPUT]
set -euo pipefail
output=$(realpath -m "${1:-/dev/null}")
cd "$(dirname "$0")"

toolkit=${CUDA_HOME:-/usr/local/cuda}
target=$toolkit/targets/$(uname -m)-linux
[ -d "$target" ] || target=$toolkit/targets/sbsa-linux
if [ ! -f "$target/include/cuda.h" ]; then
  echo "$toolkit has no cuda.h; set CUDA_HOME to a CUDA toolkit, or to a conda prefix with cuda-cudart-dev and cuda-driver-dev" >&2
  exit 1
fi

export CGO_CFLAGS="-O2 '-I$PWD/include' '-I$target/include' -Wno-deprecated-declarations"
export CGO_LDFLAGS="'-L$target/lib/stubs'"
go vet .
go test -c -ldflags='-s -w' -o "$output" .
