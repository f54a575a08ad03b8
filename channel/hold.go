package channel

import "github.com/goccl/goccl/internal/wait/watch"

// Hold keeps a group's kernels from returning once they have failed, so that nothing later on their
// streams takes their results for good. It is for programs that replay graphs and never call Err.
// Whatever waits for such a stream, Sync included, goes on waiting until Release or the group's Close.
type Hold struct{ watch *watch.Watch }

// Hold begins a hold. It costs a kernel that succeeds nothing.
func (g *Group) Hold() Hold {
	if g.missing() {
		return Hold{}
	}
	g.job.Watch.Hold(true)
	return Hold{g.job.Watch}
}

// Caught reports whether a kernel has failed. It waits for nothing.
func (h Hold) Caught() bool {
	if h.watch == nil {
		return false
	}
	why, _ := h.watch.Failure()
	return why != watch.None
}

// Release ends the hold.
func (h Hold) Release() {
	if h.watch != nil {
		h.watch.Hold(false)
	}
}
