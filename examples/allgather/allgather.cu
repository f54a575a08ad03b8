// An all-gather in place: each rank puts its share of the buffer into every peer's buffer.
// Block b serves the peer at the other end of channel b.
#include <goccl/goccl.h>

using namespace goccl;

extern "C" __global__ void on_memory(const MemoryChannel* channels, u64 offset, u64 bytes) {
  const MemoryChannel peer = channels[blockIdx.x];
  const bool leader = threadIdx.x == 0;

  // The peer may still be using the last result. Its signal says that it has finished.
  if (leader) peer.signal();
  if (!__syncthreads_and(!leader || peer.wait())) return;

  const bool sent = peer.put(offset, offset, bytes, thisBlock());

  // Every thread's part must be written before the signal vouches for it.
  if (__syncthreads_and(sent) && leader) {
    peer.signal();
    (void)peer.wait();  // the peer's share is here; if not, the communicator has failed
  }
}

// The host moves the data, so a block needs only one thread.
extern "C" __global__ void on_ports(const PortChannel* channels, u64 offset, u64 bytes) {
  const PortChannel peer = channels[blockIdx.x];
  if (!peer.signal() || !peer.wait()) return;
  // The flush lets later work overwrite this rank's share.
  if (peer.putWithSignalAndFlush(offset, offset, bytes)) (void)peer.wait();
}
