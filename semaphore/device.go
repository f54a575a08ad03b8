// Package semaphore holds counting semaphores between two ranks, and the pool of device memory
// that they live in. A channel.Group pairs their ends.
package semaphore

import "github.com/goccl/goccl/jit"

// Device is a semaphore that kernels both signal and wait on. As a kernel's parameter it is a
// goccl::Semaphore.
type Device struct {
	Local  uintptr // this rank's slot
	Remote uintptr // the peer's slot, as this rank's kernels reach it
	Watch  uintptr
	Peer   int
}

// PackArg implements [jit.Packer].
func (s Device) PackArg(args *jit.Args) {
	args.Ptr(s.Local)
	args.Ptr(s.Watch)
	args.Uint64(uint64(s.Peer))
	args.Ptr(s.Remote)
}
