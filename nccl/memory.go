package main

// #include "call.h"
import "C"

import (
	"math"
	"sync"

	"github.com/goccl/goccl/device"
)

// memory is what ncclMemAlloc has given out. It belongs to no communicator, so its devices stay open.
var memory = struct {
	sync.Mutex
	devices map[string]device.Device
	owners  map[uintptr]device.Device
}{devices: map[string]device.Device{}, owners: map[uintptr]device.Device{}}

func (c *call) alloc() error {
	if err := reply(c, uintptr(0)); err != nil {
		return err
	}
	if c.count > math.MaxInt {
		return invalidArgument("cannot allocate %d bytes; ask for less", c.count)
	}
	readEnvironment()
	name, err := deviceName(C.GOCCL_CURRENT_DEVICE)
	if err != nil {
		return err
	}
	memory.Lock()
	defer memory.Unlock()
	dev := memory.devices[name]
	if dev == nil {
		if dev, err = device.Open(name, 0); err != nil {
			return err
		}
		memory.devices[name] = dev
	}
	ptr, err := dev.Alloc(int(c.count))
	if err != nil {
		return err
	}
	memory.owners[ptr] = dev
	return reply(c, ptr)
}

func free(ptr uintptr) error {
	memory.Lock()
	defer memory.Unlock()
	dev := memory.owners[ptr]
	if dev == nil {
		return invalidArgument("cannot free %#x; pass an address from ncclMemAlloc, once", ptr)
	}
	delete(memory.owners, ptr)
	return dev.Free(ptr)
}
