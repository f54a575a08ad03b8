#!/usr/bin/env bash
# Runs a command under a private CUDA MPS daemon, so that kernels of several processes share
# one GPU at the same time. It changes no setting of the card and ends the daemon afterwards.
set -u
dir=$(mktemp -d) || exit
trap 'rm -rf "$dir"' EXIT
export CUDA_MPS_PIPE_DIRECTORY=$dir/pipe CUDA_MPS_LOG_DIRECTORY=$dir/log
mkdir "$CUDA_MPS_PIPE_DIRECTORY" "$CUDA_MPS_LOG_DIRECTORY"
nvidia-cuda-mps-control -d || exit
trap 'echo quit | timeout 10 nvidia-cuda-mps-control; rm -rf "$dir"' EXIT
"$@"
