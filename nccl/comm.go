package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/sys/cudrv"
)

const (
	// leaveGrace is how long queued work has to finish before leaving aborts it.
	leaveGrace = 100 * time.Millisecond
	// leaveLimit is how long leave waits for the memory to be freed, which the application's kernels can hold up.
	leaveLimit = 5 * time.Second
)

// comm is what an ncclComm_t stands for, or a communicator of api.h.
type comm struct {
	handle uintptr
	clique clique // if it is zero, finishJoin sets it
	options
	ctx    context.Context // ends a join or a split
	cancel context.CancelFunc

	joined chan struct{} // closed once the fields below it are set
	*goccl.Comm
	guest   *device.Guest // nil on the host
	alarm   *alarm
	joinErr error

	busy    sync.Mutex // held to queue work, and to close
	closed  bool
	splits  int
	context *cudrv.Context // nil until gpuContext is called

	suspended  atomic.Bool
	revoked    atomic.Bool
	shrinking  atomic.Bool         // this rank is shrinking it, or has
	cutShort   atomic.Bool         // its failure has ended a call, perhaps before any kernel ran
	pending    atomic.Pointer[job] // the last that went on in the background
	familiar   familiar
	windows    windows
	registered registrations
	wrapped    [256]atomic.Pointer[goccl.AnyBuffer] // recent calls' buffers, by a hash: garbage costs a call page faults
	made       madeOps

	// These are for api.h.
	calls  callState
	tasks  interruptible
	madeBy atomic.Uint64 // the ticket of the request that made it
}

// clique identifies a communicator: it is equal on all of its ranks.
type clique struct {
	id     goccl.ID
	splits string
}

// Handles are numbers that are never used again, so that a stale one is an error and not a crash.
var (
	comms      sync.Map // handle → *comm
	lastHandle atomic.Uintptr
)

func newComm(of clique, o options) *comm {
	m := &comm{handle: lastHandle.Add(256), clique: of, options: o, joined: make(chan struct{})}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	comms.Store(m.handle, m)
	return m
}

func lookUp(handle uintptr) (*comm, error) {
	if m, ok := comms.Load(handle); ok {
		return m.(*comm), nil
	}
	return nil, invalidArgument("%#x is not a live communicator; pass one from ncclCommInitRank that has not been destroyed", handle)
}

// lookUpOpen also waits until the communicator has joined its job.
func lookUpOpen(handle uintptr) (*comm, error) {
	m, err := lookUp(handle)
	if err != nil {
		return nil, err
	}
	<-m.joined
	return m, m.joinErr
}

// join begins to join a job, and returns the communicator's handle.
func join(cfg goccl.Config, of clique, o options) uintptr {
	m := newComm(of, o)
	go func() { m.finishJoin(goccl.Init(m.ctx, cfg)) }()
	return m.handle
}

// finishJoin records the outcome of a join or a split.
func (m *comm) finishJoin(c *goccl.Comm, err error) {
	defer close(m.joined)
	if err == nil && c.Device().Info().Kind == device.CUDA {
		if m.guest, err = device.NewGuest(c.Device()); err != nil {
			c.Abort(err)
			err = errors.Join(err, c.Close())
		}
	}
	if m.joinErr = err; err == nil {
		if m.Comm = c; m.clique == (clique{}) {
			m.clique = cliqueOf(c)
		}
		m.guard()
		if !m.native {
			c.Group().Logger().Info("serving NCCL's interface", "size", c.Size(), "blocks", c.Group().MaxBlocks())
		}
	}
}

// isOpen reports whether the communicator has joined its job. It does not wait.
func (m *comm) isOpen() bool {
	select {
	case <-m.joined:
		return m.joinErr == nil
	default:
		return false
	}
}

// use runs do while no other thread queues work or closes.
func (m *comm) use(do func() error) error {
	m.busy.Lock()
	defer m.busy.Unlock()
	return m.useLocked(do)
}

// useLocked is use for a caller that has busy.
func (m *comm) useLocked(do func() error) error {
	if m.closed {
		return invalidUsage("the communicator has been destroyed; make a new one")
	}
	m.alarm.calling.Store(true)
	err := do()
	// In this order: if the alarm saw the call and let a failed kernel go, the failure shows here.
	m.alarm.calling.Store(false)
	return cmp.Or(err, m.Group().Session().Err())
}

// work is use, for what a suspended communicator cannot do.
func (m *comm) work(do func() error) error {
	if m.suspended.Load() {
		return invalidUsage("the communicator is suspended; call ncclCommResume")
	}
	err := m.use(do)
	if err != nil && m.alarm.failure() != nil {
		m.cutShort.Store(true)
	}
	return err
}

// split returns the handle of this rank's part, or 0 if it has none. It needs busy.
func (m *comm) split(ctx context.Context, color, key int, o options) (uintptr, error) {
	m.splits++
	of := clique{m.clique.id, fmt.Sprint(m.clique.splits, "/", m.splits, color)}
	return adopt(of, o, func() (*goccl.Comm, error) { return m.Split(ctx, color, key) })
}

// adopt returns a handle for a communicator that is made from another, or 0 if this rank gets none.
func adopt(of clique, o options, derive func() (*goccl.Comm, error)) (uintptr, error) {
	c, err := derive()
	if err != nil || c == nil {
		return 0, err
	}
	next := newComm(of, o)
	if next.finishJoin(c, nil); next.joinErr != nil {
		comms.Delete(next.handle)
		return 0, next.joinErr
	}
	return next.handle, nil
}

// drain waits for queued work. It needs busy.
func (m *comm) drain() error {
	var err error
	if m.guest != nil {
		err = m.guest.AwaitReplays()
	}
	return cmp.Or(m.Sync(context.Background()), err)
}

// close waits for queued work, calls drained, and releases the communicator, even one that has failed.
// It returns a call's failure that the program has yet to hear of.
func (m *comm) close(drained func()) error {
	<-m.joined
	m.busy.Lock()
	defer m.busy.Unlock()
	return m.closeLocked(drained)
}

// closeLocked is close for a caller that has busy.
func (m *comm) closeLocked(drained func()) error {
	if m.joinErr != nil || m.closed {
		return nil
	}
	m.alarm.calling.Store(true)
	if m.alarm.heard.Load() {
		_ = m.told(m.Err()) // others may have failed since
	}
	unheard := m.drain()
	if m.alarm.heard.Load() || !m.alarm.hold.Caught() {
		unheard = nil
	}
	m.alarm.silence()
	drained()
	m.closed = true
	return cmp.Or(m.told(unheard), m.Close())
}

// leave closes the communicator without waiting for peers. It aborts only if work is under way:
// that fails every rank, and programs that end without ncclCommDestroy expect the others to finish.
func (m *comm) leave(why string) {
	m.cancel()
	if <-m.joined; m.joinErr != nil {
		return
	}
	m.alarm.heard.Store(true)
	m.alarm.silence()
	aborting.Add(1)
	defer aborting.Add(-1)
	abort := time.AfterFunc(leaveGrace, func() { m.Abort(errors.New(why)) })
	done := make(chan error, 1)
	go func() { done <- m.close(func() { abort.Stop() }) }()
	select {
	case err := <-done:
		if abort.Stop(); err != nil {
			m.Group().Logger().Warn("could not release all of a communicator", "error", err)
		}
	case <-time.After(leaveLimit):
		m.Group().Logger().Warn("other kernels keep an aborted communicator from being released; abort their communicators too")
	}
}

// leaveAll keeps the handles, for destructors that run later.
func leaveAll() {
	var leaving sync.WaitGroup
	for _, m := range comms.Range {
		leaving.Go(func() { m.(*comm).leave("the process exited while a call was under way") })
	}
	leaving.Wait()
}
