package transport

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/goccl/goccl/internal/spin"
)

const (
	// The pump polls this long after its last work, since waking takes tens of microseconds.
	pumpSpin = time.Millisecond
	// Blocked tasks get a step this often, to notice a timeout or a failed session.
	pumpTick = 20 * time.Millisecond
)

// progress is what a task has to say after a step.
type progress int

const (
	idle    progress = iota // it has nothing to do
	blocked                 // it waits for its descriptor
	polling                 // it waits for something that nothing announces
	moving                  // it did some work, and may have more
)

// task is one direction of a connection. A step never waits for a peer, so ranks that write to
// each other cannot deadlock.
type task interface{ step() progress }

// job is a task in a pump.
type job struct {
	pump  *pump
	index int32
	task  task
	due   atomic.Bool
	last  progress
}

// pump is the goroutine that serves all of a rank's connections to other nodes.
//
// Its descriptors are kept from Go's poller, which would wake a thread for each packet. When the
// pump sleeps it arms bell, the one descriptor that the poller knows.
type pump struct {
	jobs   atomic.Pointer[[]*job]
	asleep atomic.Bool
	quit   atomic.Bool
	done   sync.WaitGroup

	mu    sync.Mutex
	epoll int
	bell  *os.File // nil until start
}

// start runs the pump, unless it is running.
func (p *pump) start() (err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.bell != nil {
		return nil
	}
	if p.epoll, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
		return os.NewSyscallError("epoll_create1", err)
	}
	bell, err := newBell(p.epoll)
	if err != nil {
		_ = unix.Close(p.epoll)
		return err
	}
	p.bell = bell
	p.jobs.Store(new([]*job))
	p.done.Go(p.run)
	return nil
}

func newBell(epoll int) (*os.File, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = errors.Join(unix.SetNonblock(fd, true), unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, epoll, &unix.EpollEvent{Events: unix.EPOLLONESHOT}))
	bell := os.NewFile(uintptr(fd), "bell")
	if err = errors.Join(err, bell.SetReadDeadline(time.Time{})); err != nil {
		_ = bell.Close()
		return nil, err
	}
	return bell, nil
}

func (p *pump) add(t task) *job {
	p.mu.Lock()
	defer p.mu.Unlock()
	jobs := *p.jobs.Load()
	j := &job{pump: p, index: int32(len(jobs)), task: t}
	jobs = append(jobs, j) // the pump reads only as far as the old length
	p.jobs.Store(&jobs)
	return j
}

// watch makes the job due on events of fd, until unwatch.
func (j *job) watch(fd int, events uint32) error {
	return os.NewSyscallError("epoll_ctl", unix.EpollCtl(j.pump.epoll, unix.EPOLL_CTL_ADD, fd, &unix.EpollEvent{Events: events, Fd: j.index}))
}

// unwatch precedes closing fd, of which a child process may briefly hold a copy.
func (j *job) unwatch(fd int) { _ = unix.EpollCtl(j.pump.epoll, unix.EPOLL_CTL_DEL, fd, nil) }

// wake asks for a step.
func (j *job) wake() {
	j.due.Store(true) // before asleep is read, as the pump sets asleep before it reads this
	j.pump.rouse()
}

func (p *pump) rouse() {
	if p.asleep.Load() && p.asleep.Swap(false) {
		_ = p.bell.SetReadDeadline(epoch)
	}
}

func (p *pump) run() {
	bell, _ := p.bell.SyscallConn() // fails only for a nil file
	events := make([]unix.EpollEvent, 64)
	sleeper := newSleeper(p.epoll, bell)
	for worked, ticked := now(), now(); !p.quit.Load(); {
		n, _, errno := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(p.epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
		jobs := *p.jobs.Load()
		for i := 0; errno == 0 && i < int(n); i++ {
			jobs[events[i].Fd].due.Store(true)
		}
		tick := now()-ticked >= pumpTick
		if tick {
			ticked = now()
		}
		busiest := idle
		for _, j := range jobs {
			if j.due.Load() && j.due.Swap(false) || j.last >= polling || j.last == blocked && tick {
				j.last = j.task.step()
			}
			busiest = max(busiest, j.last)
		}
		switch {
		case busiest == moving:
			worked = now()
		case busiest == polling:
			worked = now()
			spin.Yield()
		case now()-worked < pumpSpin:
			spin.Yield()
		default:
			p.sleep(sleeper, busiest == blocked)
		}
	}
}

func (p *pump) sleep(s *sleeper, briefly bool) {
	var deadline time.Time
	if briefly {
		deadline = time.Now().Add(pumpTick)
	}
	_ = p.bell.SetReadDeadline(deadline)
	p.asleep.Store(true)
	defer p.asleep.Store(false)
	for _, j := range *p.jobs.Load() {
		if j.due.Load() {
			return
		}
	}
	if !p.quit.Load() {
		s.wait()
	}
}

// sleeper waits, in Go's poller, for an event on an epoll descriptor.
type sleeper struct {
	bell  syscall.RawConn
	armed bool
	arm   func(fd uintptr) bool // made once, so that sleeping allocates nothing
}

func newSleeper(epoll int, bell syscall.RawConn) *sleeper {
	s := &sleeper{bell: bell}
	once := &unix.EpollEvent{Events: unix.EPOLLIN | unix.EPOLLONESHOT}
	s.arm = func(fd uintptr) bool {
		rang := s.armed
		s.armed = true
		return rang || unix.EpollCtl(int(fd), unix.EPOLL_CTL_MOD, epoll, once) != nil
	}
	return s
}

func (s *sleeper) wait() {
	s.armed = false
	_ = s.bell.Read(s.arm) // a deadline is the other way to wake
}

// stop ends the goroutine, and closes the tasks that need it.
func (p *pump) stop() {
	if p.bell == nil {
		return
	}
	p.quit.Store(true)
	p.rouse()
	p.done.Wait()
	for _, j := range *p.jobs.Load() {
		if t, ok := j.task.(interface{ close() }); ok {
			t.close()
		}
	}
	_ = p.bell.Close()
	_ = unix.Close(p.epoll)
}
