package main

// #include "call.h"
import "C"

import "sync"

const (
	noColor       = -1
	suspendMemory = 1 // NCCL_SUSPEND_MEM
	whyAborted    = "ncclCommAbort was called while a call was under way"
)

// checkChange refuses the arguments of a call that makes, changes or ends a communicator.
func (c *call) checkChange() error {
	if c.kind == C.GOCCL_SUSPEND && c.flags&^suspendMemory != 0 {
		return invalidArgument("the flags are %#x; use NCCL_SUSPEND_MEM", c.flags)
	}
	if c.kind == C.GOCCL_REVOKE || c.kind == C.GOCCL_SHRINK || c.kind == C.GOCCL_GROW {
		return c.checkRegroup()
	}
	if c.kind != C.GOCCL_SPLIT && c.kind != C.GOCCL_WINDOW_REGISTER {
		return nil
	}
	if c.color < noColor {
		return invalidArgument("the color is %d; use a number from 0, or NCCL_SPLIT_NOCOLOR", c.color)
	}
	return reply(c, uintptr(0))
}

// change runs a call that makes, changes or ends a communicator.
func (c *call) change(m *comm) error {
	switch c.kind {
	case C.GOCCL_ABORT:
		comms.Delete(m.handle)
		m.leave(whyAborted)
		return nil
	case C.GOCCL_DESTROY:
		defer comms.Delete(m.handle) // until then, another thread can abort the wait
		defer m.cancel()
		_ = m.awaitBackground() // a failed communicator is closed all the same
		return m.close(func() {})
	}
	if <-m.joined; m.joinErr != nil {
		if c.kind == C.GOCCL_END_INIT {
			c.undoInit(m)
		}
		return m.joinErr
	}
	switch c.kind {
	case C.GOCCL_FINALIZE:
		if err := m.use(m.drain); !m.spent() {
			return err
		}
	case C.GOCCL_REVOKE:
		m.revoke()
	case C.GOCCL_SHRINK:
		return c.shrink(m)
	case C.GOCCL_GROW:
		return m.work(func() error { return c.grow(m) })
	case C.GOCCL_SUSPEND:
		return m.use(func() error {
			if err := m.drain(); err != nil || c.flags&suspendMemory == 0 {
				return err
			}
			m.suspended.Store(true)
			return m.Group().Suspend(m.ctx)
		})
	case C.GOCCL_RESUME:
		return m.use(m.resume)
	case C.GOCCL_WINDOW_REGISTER:
		return m.work(func() error { return c.registerWindow(m) })
	case C.GOCCL_WINDOW_DEREGISTER:
		return c.deregisterWindow(m)
	case C.GOCCL_SPLIT:
		return m.work(func() error {
			part, err := m.split(m.ctx, int(c.color), int(c.key), c.optionsOver(m.options))
			if err != nil {
				return err
			}
			return reply(c, part)
		})
	}
	return nil
}

func (m *comm) resume() error {
	if !m.suspended.Load() {
		return nil
	}
	err := m.Group().Resume(m.ctx)
	m.suspended.Store(err != nil)
	return err
}

func (c *call) undoInit(m *comm) {
	comms.Delete(m.handle)
	m.leave(whyAborted)
	_ = reply(c, uintptr(0)) // cannot fail: an earlier reply went to the same pointer
}

// abandon runs the calls of a refused group that must still happen: joins, which have already begun,
// and aborts, which the program will not repeat.
func abandon(calls []call) {
	var leaving sync.WaitGroup
	for i := range calls {
		c := &calls[i]
		switch m, err := lookUp(uintptr(c.comm)); {
		case err != nil:
		case c.kind == C.GOCCL_END_INIT:
			leaving.Go(func() { c.undoInit(m) })
		case c.kind == C.GOCCL_ABORT:
			leaving.Go(func() { _ = c.change(m) }) // never fails
		}
	}
	leaving.Wait()
}
