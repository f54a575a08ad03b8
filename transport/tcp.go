package transport

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A TCP connection carries frames one way, so that closing the sender's end never discards them.
// After the handshake the sender gives its rank in four bytes. The receiver answers with one byte
// when it is ready, and sends one more if it closes in good order.
const (
	tcpPurpose = "goccl tcp 1"

	// tcpBurst bounds one system call, during which other peers and the garbage collector wait.
	// It leaves room for the frames around a write of a round size.
	tcpBurst = 1<<20 + 4<<10
	// tcpBuffer takes in frames and small writes. Larger writes go straight to their place.
	tcpBuffer = 8 << 10
)

func (e *Endpoint) listenForNodes() (address string, err error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: e.session.LocalIP()})
	if err != nil {
		return "", fmt.Errorf("listening for other nodes: %w; choose an interface with GOCCL_SOCKET_IFNAME", withCure(err))
	}
	e.serve(listener, tcpPurpose, e.admitTCP)
	return listener.Addr().String(), nil
}

func readRank(r io.Reader, ranks int) (int, error) {
	var rank uint32
	if err := binary.Read(r, binary.LittleEndian, &rank); err != nil {
		return 0, err
	}
	if int(rank) >= ranks {
		return 0, errMalformed
	}
	return int(rank), nil
}

// detach returns a descriptor of conn that Go's poller does not watch once conn is closed.
func detach(conn net.Conn) (int, error) {
	raw, err := conn.(*net.TCPConn).SyscallConn()
	if err != nil {
		return -1, err
	}
	return dup(raw)
}

func (e *Endpoint) dialTCP(ctx context.Context, o *outbox) (wire, error) {
	conn, err := e.dial(ctx, "tcp", e.cards[o.peer].Address, tcpPurpose)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := binary.Write(conn, binary.LittleEndian, uint32(e.rank)); err != nil {
		return nil, err
	}
	if _, err := io.ReadFull(conn, make([]byte, 1)); err != nil {
		return nil, err
	}
	w := &tcpWire{job: o.job, staged: e.streamed}
	if w.fd, err = detach(conn); err != nil {
		return nil, err
	}
	if err := o.job.watch(w.fd, unix.EPOLLOUT|unix.EPOLLET); err != nil {
		w.close()
		return nil, err
	}
	return w, nil
}

// iovec is the kernel's, with an address that the garbage collector ignores.
type iovec struct {
	base uintptr
	size int
}

func addressOf(b []byte) uintptr { return uintptr(unsafe.Pointer(unsafe.SliceData(b))) }

type tcpWire struct {
	job    *job
	fd     int
	staged bool
	sent   int // of the first piece, with its frame
	iov    [2 * maxPieces]iovec
	msg    unix.Msghdr
}

func (w *tcpWire) name() string         { return "tcp" }
func (w *tcpWire) reaches(*Memory) bool { return !w.staged }

func (w *tcpWire) push(pieces *fifo[piece], ready int) (done int, _ progress, _ error) {
	if ready == 0 {
		return 0, idle, nil
	}
	iov, skip, room := w.iov[:0], w.sent, tcpBurst
	for i := 0; i < ready && room > 0; i++ {
		p := pieces.at(i)
		for _, part := range [...]iovec{{addressOf(p.head[:]), frameSize}, {p.from, p.payload()}} {
			if size := min(part.size-skip, room); size > 0 {
				iov, room = append(iov, iovec{part.base + uintptr(skip), size}), room-size
			}
			skip = max(skip-part.size, 0)
		}
	}
	w.msg.Iov = (*unix.Iovec)(unsafe.Pointer(&iov[0]))
	w.msg.SetIovlen(len(iov))
	n, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(w.fd), uintptr(unsafe.Pointer(&w.msg)), unix.MSG_NOSIGNAL|unix.MSG_DONTWAIT)
	switch errno {
	case 0:
	case unix.EAGAIN:
		return 0, blocked, nil
	case unix.EINTR:
		return 0, polling, nil
	default:
		return 0, idle, os.NewSyscallError("sendmsg", errno)
	}
	for w.sent += int(n); done < ready && w.sent >= frameSize+pieces.at(done).payload(); done++ {
		w.sent -= frameSize + pieces.at(done).payload()
	}
	return done, moving, nil
}

func (w *tcpWire) delivered() bool {
	unacknowledged, err := unix.IoctlGetUint32(w.fd, unix.SIOCOUTQ)
	if err != nil || unacknowledged == 0 {
		return true
	}
	_, _, err = unix.Recvfrom(w.fd, make([]byte, 1), unix.MSG_PEEK)
	return err != unix.EAGAIN //nolint:errorlint // a bare errno; anything else means that the peer has gone
}

func (w *tcpWire) excused() bool {
	n, _ := unix.Read(w.fd, make([]byte, 1))
	return n == 1
}

func (w *tcpWire) close() {
	w.job.unwatch(w.fd)
	_ = unix.Close(w.fd)
}

// admitTCP hands a member's connection to the pump.
func (e *Endpoint) admitTCP(conn net.Conn) {
	peer, err := readRank(conn, e.topology.Size)
	if err != nil {
		return // the caller reports it
	}
	r := &tcpReader{inbound: inbound{route: route{e, peer}}}
	if err = e.pump.start(); err == nil {
		r.fd, err = detach(conn)
	}
	if err == nil {
		e.arriving[peer].Add(1)
		r.job = e.pump.add(r)
		_, _ = conn.Write([]byte{0}) // if this fails, so will the first read
		err = r.job.watch(r.fd, unix.EPOLLIN)
	}
	if err != nil && e.life.Err() == nil {
		e.session.Abort(fmt.Errorf("cannot take the connection of rank %d: %w", peer, withCure(err)))
	}
}

type tcpReader struct {
	inbound
	job    *job
	fd     int // -1 once closed
	iov    [2]iovec
	buffer [tcpBuffer]byte
}

func (r *tcpReader) step() progress {
	if r.fd < 0 {
		return idle
	}
	var window []byte
	iov := r.iov[:0]
	if r.left >= tcpBuffer/2 {
		var err error
		if window, err = r.open(); err != nil {
			return r.end()
		}
		window = window[:min(len(window), tcpBurst)]
		iov = append(iov, iovec{addressOf(window), len(window)})
	}
	if window == nil || len(window) == r.left {
		iov = append(iov, iovec{addressOf(r.buffer[:]), tcpBuffer})
	}
	result, _, errno := unix.RawSyscall(unix.SYS_READV, uintptr(r.fd), uintptr(unsafe.Pointer(&iov[0])), uintptr(len(iov)))
	n := max(int(result), 0)
	if window != nil && r.filled(min(n, len(window))) != nil || r.feed(r.buffer[:max(n-len(window), 0)]) != nil || r.goodbye {
		return r.end()
	}
	switch {
	case n > 0:
		return moving
	case errno == unix.EAGAIN || errno == unix.EINTR:
		return idle
	case errno != 0:
		r.lose("receiving over tcp from", os.NewSyscallError("readv", errno), false)
	default:
		r.lose("receiving over tcp from", errNoGoodbye, false)
	}
	return r.end()
}

func (r *tcpReader) end() progress {
	r.job.unwatch(r.fd)
	_ = unix.Close(r.fd)
	r.fd = -1
	r.e.arriving[r.peer].Add(-1)
	return idle
}

func (r *tcpReader) close() {
	if r.fd >= 0 {
		_ = unix.Send(r.fd, []byte{0}, unix.MSG_NOSIGNAL) // without it, the peer learns from the session
		r.end()
	}
}
