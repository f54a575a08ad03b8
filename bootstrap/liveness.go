package bootstrap

import (
	"net"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// silenceLimit is how long a machine may answer nothing before it counts as lost.
const silenceLimit = 30 * time.Second

// liveness makes the kernel end a connection to a silent machine, but not to a stopped process.
//
// Keep-alive covers an idle connection, and TCP_USER_TIMEOUT one with data in flight. Linux also
// applies that timeout to a receiver that answers but has no room, so it is lifted meanwhile.
type liveness struct {
	conn *net.TCPConn

	mu    sync.Mutex
	limit time.Duration
	timer *time.Timer // set while data may be waiting to leave
}

func newLiveness(conn *net.TCPConn) *liveness {
	v := &liveness{conn: conn}
	v.setLimit(silenceLimit)
	return v
}

func (v *liveness) setLimit(limit time.Duration) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.limit = limit
	// Without keep-alive, a silent machine still shows as a timeout.
	_ = v.conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: limit / 3, Interval: limit / 6, Count: 4})
	setTCPOption(v.conn, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds()))
}

// watch is called for each write.
func (v *liveness) watch() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.timer == nil {
		v.timer = time.AfterFunc(v.limit/8, v.check)
	}
}

func (v *liveness) check() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.timer == nil {
		return
	}
	timeout := v.limit
	control(v.conn, func(fd int) {
		info, err := unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		// Probes counts the window probes that went unanswered.
		if err == nil && info.Notsent_bytes > 0 && (info.Unacked == 0 || info.Snd_wnd == 0) && info.Probes < 3 {
			timeout = 0
		}
	})
	setTCPOption(v.conn, unix.TCP_USER_TIMEOUT, int(timeout.Milliseconds()))
	if timeout == 0 || backlog(v.conn, unix.SIOCOUTQ) > 0 {
		v.timer.Reset(v.limit / 8)
	} else {
		v.timer = nil
	}
}

func (v *liveness) stop() {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.timer != nil {
		v.timer.Stop()
		v.timer = nil
	}
}
