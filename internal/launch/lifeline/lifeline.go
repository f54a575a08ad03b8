// Package lifeline is the pipe by which a launcher asks its ranks to abort, and by which they learn
// that it has died. A byte before the end of the pipe is the request; the end alone is the death.
// Nobody reads the byte, so one pipe serves any number of processes and watchers.
package lifeline

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// variable holds the descriptor and the pipe's identity. A process can inherit the variable without
// the descriptor, whose number may then belong to something else.
const variable = "GOCCL_LAUNCHER_PIPE"

// The reasons that [Watch] gives.
var (
	ErrAsked = errors.New("the launcher is ending the job; see its output")
	ErrDied  = errors.New("the launcher died; keep it running until the job is done")
)

// Line is the launcher's side.
type Line struct {
	File *os.File // for ranks to inherit as descriptor 3
	Env  string   // for their environment
	end  *os.File
}

// New opens a line.
func New() (*Line, error) {
	// Not os.Pipe: starting each rank would make that block again, under the watchers' feet.
	var fds [2]int
	if err := unix.Pipe2(fds[:], unix.O_CLOEXEC|unix.O_NONBLOCK); err != nil {
		return nil, os.NewSyscallError("pipe2", err)
	}
	return &Line{
		File: os.NewFile(uintptr(fds[0]), variable),
		Env:  variable + "=" + describe(3, fds[0]),
		end:  os.NewFile(uintptr(fds[1]), variable),
	}, nil
}

// Close asks the ranks to abort. Closing again does nothing.
func (l *Line) Close() {
	_, _ = l.end.Write([]byte{0}) // fails only after the first Close
	l.end.Close()
	l.File.Close()
}

func describe(inheritedAs, fd int) string {
	var st unix.Stat_t
	if unix.Fstat(fd, &st) != nil {
		return ""
	}
	return fmt.Sprintf("%d:%d:%d", inheritedAs, st.Dev, st.Ino)
}

// Watch calls abort, at most once, if this process's launcher asks for that or dies. It calls it
// before returning if that has already happened, and never without a launcher. When stop returns,
// no call is in progress or to come.
func Watch(abort func(why error)) (stop func(), err error) {
	value := os.Getenv(variable)
	var fd int
	if _, err := fmt.Sscanf(value, "%d:", &fd); err != nil || describe(fd, fd) != value {
		return func() {}, nil
	}
	if why := verdict(fd); why != nil {
		abort(why)
		return func() {}, nil
	}
	// A copy in Go's poller costs no thread, and closing it ends the wait.
	if fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0); err != nil {
		return nil, fmt.Errorf("watching the launcher: %w", err)
	}
	file := os.NewFile(uintptr(fd), variable)
	raw, _ := file.SyscallConn() // fails only for a nil file
	done := make(chan struct{})
	go func() {
		defer close(done)
		var why error
		if raw.Read(func(fd uintptr) bool { why = verdict(int(fd)); return why != nil }) == nil {
			abort(why)
		}
	}()
	return func() {
		file.Close()
		<-done
	}, nil
}

// verdict is nil while the pipe is open and empty.
func verdict(fd int) error {
	state := []unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}
	for {
		if _, err := unix.Poll(state, 0); err != unix.EINTR {
			break
		}
	}
	switch {
	case state[0].Revents&unix.POLLIN != 0:
		return ErrAsked
	case state[0].Revents&unix.POLLHUP != 0:
		return ErrDied
	}
	return nil
}
