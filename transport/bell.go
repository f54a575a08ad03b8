package transport

import (
	"errors"
	"os"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// bell lets a goroutine sleep until an epoll descriptor has events. It is a second epoll that
// holds the first, and the only descriptor of the pump's that Go's poller knows. It is armed only
// during a sleep, or the poller would wake a thread for each packet.
type bell struct {
	fd, watched int
	file        *os.File
	raw         syscall.RawConn
	event       [1]unix.EpollEvent
	armed       bool
	rung        func(uintptr) bool // made once, so that sleeping allocates nothing
}

func newBell(watched int) (*bell, error) {
	fd, err := unix.EpollCreate1(unix.EPOLL_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("epoll_create1", err)
	}
	err = errors.Join(unix.SetNonblock(fd, true), unix.EpollCtl(fd, unix.EPOLL_CTL_ADD, watched, &unix.EpollEvent{}))
	b := &bell{fd: fd, watched: watched, file: os.NewFile(uintptr(fd), "bell")}
	if err = errors.Join(err, b.file.SetReadDeadline(time.Time{})); err == nil {
		b.raw, err = b.file.SyscallConn()
	}
	if err != nil {
		b.close()
		return nil, err
	}
	b.rung = func(uintptr) bool {
		if !b.armed {
			b.arm(unix.EPOLLIN)
		}
		return len(poll(b.fd, b.event[:])) > 0 // the poller tells only of events that come after this
	}
	return b, nil
}

func (b *bell) arm(events uint32) {
	b.armed, b.event[0] = events != 0, unix.EpollEvent{Events: events}
	_ = unix.EpollCtl(b.fd, unix.EPOLL_CTL_MOD, b.watched, &b.event[0]) // both are open, and it takes no memory
}

// setAlarm ends waits at a time, which may be past. The zero time is never.
func (b *bell) setAlarm(at time.Time) { _ = b.file.SetReadDeadline(at) }

func (b *bell) wait() {
	_ = b.raw.Read(b.rung) // the error is the alarm
	b.arm(0)
}

func (b *bell) close() { _ = b.file.Close() }

// poll returns the events that are ready now.
func poll(epoll int, events []unix.EpollEvent) []unix.EpollEvent {
	n, _, _ := unix.RawSyscall6(unix.SYS_EPOLL_PWAIT, uintptr(epoll), uintptr(unsafe.Pointer(&events[0])), uintptr(len(events)), 0, 0, 0)
	return events[:max(int(n), 0)]
}
