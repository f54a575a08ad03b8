package main

// #include "call.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/internal/base/settings"
	"github.com/goccl/goccl/internal/sys/cudrv"
)

// control is the argument of goccl_control. Do says which fields count.
type control struct {
	Do     string
	Ticket uint64
	Comm   uintptr

	FromEnv       bool // or else the next three are given
	ID            []byte
	Rank, Size    int
	Device        string
	Timeout       float64 // seconds
	MaxBlocks     int
	Deterministic bool

	Color, Key int
	Exclude    []C.int
	Reason     string
	Bytes      int
	Tensor     uintptr
}

// member describes a new communicator.
type member struct {
	Handle    uintptr `json:"handle"`
	Rank      int     `json:"rank"`
	Size      int     `json:"size"`
	GPU       int     `json:"gpu"` // -1 on the host
	NodeRanks []int   `json:"node_ranks"`
	OldRanks  []int   `json:"old_ranks"`
}

func (c *control) run() *answer {
	switch c.Do {
	case "await":
		return await(c.Ticket)
	case "cancel":
		cancel(c.Ticket)
		return nil
	case "new_id":
		refreshEnvironment()
		id, err := goccl.NewID()
		return cmp.Or(failure(err), &answer{ID: id[:]})
	case "init":
		return c.init()
	}
	m, err := lookUpNative(c.Comm)
	if err != nil {
		return failure(err)
	}
	switch c.Do {
	case "abort":
		m.stop(c.Reason)
		return nil
	case "check":
		m.alarm.asks.Store(m.alarm.worked.Load())
		return m.failure(c.Do, m.Err())
	case "peer":
		tensor, err := m.peerView(c.Tensor, c.Rank)
		return cmp.Or(m.failure(c.Do, err), &answer{Tensor: tensor})
	case "close":
		return start(c.Ticket, m.interrupt, m.closeNative)
	}
	ctx := m.untilInterrupt()
	return start(c.Ticket, m.interrupt, func() *answer {
		a, err := c.runWithPeers(ctx, m)
		return cmp.Or(m.failure(c.Do, err), a)
	})
}

func (c *control) runWithPeers(ctx context.Context, m *comm) (a *answer, err error) {
	var made uintptr
	switch a = new(answer); c.Do {
	case "sync":
		err = m.use(func() error {
			defer func() { a.Finished = m.calls.finished() }()
			return m.drain()
		})
	case "symmetric":
		err = m.use(func() (err error) {
			a.Tensor, err = m.allocSymmetric(ctx, c.Bytes)
			return err
		})
	case "split":
		err = m.use(func() (err error) {
			made, err = m.split(ctx, c.Color, c.Key, m.options)
			return err
		})
	case "shrink":
		made, err = m.shrink(ctx, c.Exclude, false, m.options)
	default:
		err = invalidArgument("there is no such request; use the library that came with the package")
	}
	if next, missing := lookUpNative(made); missing == nil {
		if err != nil { // m failed just afterwards
			next.closeNative()
		}
		a.Comm = next.describe()
	}
	return a, err
}

// refreshEnvironment leaves NCCL's variables and files alone: here they may be meant for NVIDIA's library.
func refreshEnvironment() {
	environment.Lock()
	defer environment.Unlock()
	copyEnvironment()
}

func (c *control) init() *answer {
	refreshEnvironment()
	cfg, err := c.config()
	if err != nil {
		return failure(invalidArgument("init: %w", err))
	}
	m := newComm(clique{}, options{native: true})
	return start(c.Ticket, m.cancel, func() *answer {
		releaseUnviewed()
		if m.finishJoin(goccl.Init(m.ctx, cfg)); m.joinErr != nil {
			comms.Delete(m.handle)
			m.cancel()
			return failure(m.joinErr)
		}
		return &answer{Comm: m.describe()}
	})
}

// config must run on the caller's thread, whose GPU it takes unless another is named.
func (c *control) config() (cfg goccl.Config, err error) {
	switch {
	case c.FromEnv:
		if cfg, err = goccl.ConfigFromEnv(); err != nil {
			return cfg, err
		}
	case len(c.ID) != len(cfg.ID):
		return cfg, errors.New("the ID is not one from new_id; pass all of its bytes")
	default:
		cfg = goccl.Config{Rank: c.Rank, Size: c.Size, ID: goccl.ID(c.ID)}
	}
	cfg.Timeout = time.Duration(min(c.Timeout, settings.NoTimeout.Seconds()) * float64(time.Second))
	cfg.MaxBlocks, cfg.Deterministic = c.MaxBlocks, c.Deterministic
	switch cfg.Device = cmp.Or(c.Device, os.Getenv("GOCCL_DEVICE")); {
	case cfg.Device == "cpu" || strings.HasPrefix(cfg.Device, "cpu:"):
		cfg.Device = "host"
	case cfg.Device == "" || cfg.Device == "cuda":
		if _, noGPU := cudrv.Load(); noGPU == nil && cudrv.HasCurrent() {
			cfg.Device, err = currentGPU()
		}
	}
	return cfg, err
}

func currentGPU() (string, error) {
	ordinal, err := cudrv.Current()
	return fmt.Sprint("cuda:", ordinal), err
}

func (m *comm) describe() *member {
	topology := m.Group().Topology()
	d := &member{Handle: m.handle, Rank: m.Rank(), Size: m.Size(), GPU: -1, NodeRanks: topology.Nodes[topology.Node], OldRanks: m.OldRanks()}
	if m.guest != nil {
		d.GPU = m.Device().Info().Ordinal
	}
	return d
}

// closeNative waits for queued work, but not for another thread's call.
func (m *comm) closeNative() *answer {
	defer comms.Delete(m.handle) // until then, another thread can abort the wait
	defer m.cancel()
	if !m.busy.TryLock() {
		m.stop("the communicator was closed while another thread was using it")
		m.cancel()
		m.busy.Lock()
	}
	linger := m.keepSymmetric()
	err := m.closeLocked(func() {})
	m.busy.Unlock() // no sooner, or another thread could get a symmetric tensor that is not kept
	linger()
	releaseUnviewed()
	if err != nil {
		return failure(fmt.Errorf("close: %w", err))
	}
	return nil
}
