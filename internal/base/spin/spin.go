// Package spin waits for conditions that can only be polled, such as a word that a kernel writes.
package spin

import (
	"context"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	busyFor      = 500 * time.Microsecond
	longestSleep = time.Millisecond
)

// Until polls done until it returns true or an error, or ctx ends. Short waits yield the
// processor between polls; long ones sleep.
func Until(ctx context.Context, done func() (bool, error)) error {
	if ok, err := done(); ok || err != nil {
		return err
	}
	for start := time.Now(); ; {
		if waited := time.Since(start); waited < busyFor {
			Yield()
		} else {
			time.Sleep(min(waited/16, longestSleep))
		}
		if ok, err := done(); ok || err != nil {
			return err
		}
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
}

// Yield lets other goroutines run, and other threads too: host kernels are not goroutines.
func Yield() { Offer(true) }

// Offer yields the core to other OS threads. Only if crowded does it also yield the Go scheduler's P:
// that wakes another thread, and if all Ps are busy, getting one back takes 10 ms or more.
func Offer(crowded bool) {
	if crowded {
		runtime.Gosched()
	}
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0)
}

// Crowded reports whether there are too few Ps for this many ranks' spinning goroutines. Each
// rank has three: the caller, the proxy and the transport's progress loop.
func Crowded(ranks int32) bool { return 3*int(ranks) > runtime.GOMAXPROCS(0) }
