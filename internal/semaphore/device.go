// Package semaphore holds counting semaphores between two ranks, and the pool of device memory
// that they live in. A channel.Group pairs their ends.
//
// An end has two halves. Kernels signal with a [Device] and Go with a [Sender]; kernels wait with
// a [Waiter] and Go with a [Receiver].
package semaphore

import "github.com/goccl/goccl/jit"

// Waiter is the half of a semaphore that kernels wait on. As a kernel's parameter it is a
// goccl::Waiter.
type Waiter struct {
	Local uintptr // this rank's slot
	Watch uintptr
	Peer  int
}

// PackArg implements [jit.Packer].
func (w Waiter) PackArg(args *jit.Args) {
	args.Ptr(w.Local)
	args.Ptr(w.Watch)
	args.Uint64(uint64(w.Peer))
}

// Device is a semaphore that kernels both signal and wait on. As a kernel's parameter it is a
// goccl::Semaphore.
type Device struct {
	Waiter
	Remote uintptr // the peer's slot, as this rank's kernels reach it
}

// PackArg implements [jit.Packer].
func (d Device) PackArg(args *jit.Args) {
	d.Waiter.PackArg(args)
	args.Ptr(d.Remote)
}
