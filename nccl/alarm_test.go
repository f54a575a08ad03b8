package main

import (
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

type fakeHold struct{ caught, released atomic.Bool }

func (h *fakeHold) Caught() bool { return h.caught.Load() }
func (h *fakeHold) Release()     { h.released.Store(true) }

func TestAFailedCallIsHeldUntilTheProgramKnows(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		idle, asks, captured bool
		meanwhile            func(*alarm) // after a second
		ended                bool
		after                time.Duration
	}{
		"it never asks":              {ended: true, after: askWithin},
		"it asked, and now replays":  {asks: true, captured: true, ended: true, after: askWithin},
		"it asks after waiting":      {asks: true, after: askWithin},
		"it is told":                 {captured: true, meanwhile: func(a *alarm) { a.silence() }, after: time.Second},
		"it makes a call that waits": {captured: true, meanwhile: func(a *alarm) { a.calling.Store(true) }, after: time.Second},
		"no call was under way":      {idle: true, after: never},
		"it is aborting another": {ended: true, after: time.Minute + askWithin, meanwhile: func(*alarm) {
			aborting.Add(1)
			time.AfterFunc(time.Minute-time.Second, func() { aborting.Add(-1) })
		}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log strings.Builder
				hold, failed := &fakeHold{}, make(chan struct{})
				a := newAlarm(hold)
				a.failed, a.failure = failed, func() error { return errors.New("rank 3 died") }
				a.log, a.captured = slog.New(slog.NewTextHandler(&log, nil)), func() bool { return c.captured }
				a.asks.Store(c.asks)
				hold.caught.Store(!c.idle)
				close(failed)
				if c.meanwhile != nil {
					time.AfterFunc(time.Second, func() { c.meanwhile(a) })
				}
				defer time.AfterFunc(never, a.silence).Stop()
				start := time.Now()
				ended := a.watch(askWithin)
				if took := time.Since(start); ended != c.ended || hold.released.Load() == ended || (took-c.after).Abs() > 2*alarmTick {
					t.Errorf("after %v, ended is %v and released %v", took, ended, hold.released.Load())
				}
				if !strings.Contains(log.String(), "rank 3 died") {
					t.Errorf("the log has %q", log.String())
				}
			})
		})
	}
}
