package bootstrap

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"testing"
	"time"

	"github.com/goccl/goccl/fault"
	"github.com/goccl/goccl/internal/base/auth"
	"github.com/goccl/goccl/internal/testing/testenv"
)

// knock passes the handshake, sends one frame, and returns all that the hub says before it hangs up.
func sendFirstFrame(t *testing.T, h *hub, frame []byte) error {
	conn := dialHub(t, h)
	must(t, auth.Client(conn, h.secret, authPurpose))
	return errors.New(readUntilClosed(t, conn, frame))
}

func readUntilClosed(t *testing.T, conn net.Conn, send []byte) string {
	t.Helper()
	must(t, conn.SetDeadline(time.Now().Add(long/2)))
	_, err := conn.Write(send)
	must(t, err)
	answer, err := io.ReadAll(conn)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatal("the hub did not hang up")
	}
	return string(answer)
}

func wantTurnedAway(t *testing.T, cfg Config, why string) {
	t.Helper()
	_, err := startJoin(t, cfg)()
	wantText(t, err, "turned away", why)
	if _, ok := errors.AsType[*fault.Error](err); ok {
		t.Errorf("a refusal is reported as the job's failure: %v", err)
	}
}

var strangers = map[string]func(*testing.T, Config, *hub){
	"garbage": func(t *testing.T, _ Config, h *hub) {
		if said := readUntilClosed(t, dialHub(t, h), []byte("GET / HTTP/1.1\r\n\r\n")); said != "" {
			t.Errorf("the hub said %q", said)
		}
	},
	"silence": func(t *testing.T, _ Config, h *hub) { dialHub(t, h) },
	"hang-up": func(t *testing.T, _ Config, h *hub) { dialHub(t, h).Close() },
	"silence after the handshake": func(t *testing.T, _ Config, h *hub) {
		must(t, auth.Client(dialHub(t, h), h.secret, authPurpose))
	},
	"wrong secret": func(t *testing.T, cfg Config, _ *hub) {
		if f, err := cfg.ID.decode(); err == nil {
			f.Secret[0]++
			cfg.ID = f.encode()
		} else {
			t.Setenv("GOCCL_SECRET", "wrong")
			defer t.Setenv("GOCCL_SECRET", "right")
		}
		wantTurnedAway(t, as(cfg, 2), "different secrets")
	},
	"duplicate rank": func(t *testing.T, cfg Config, _ *hub) {
		wantTurnedAway(t, as(cfg, 1), "rank 1 has already joined")
	},
	"other version": func(t *testing.T, _ Config, h *hub) {
		wantText(t, sendFirstFrame(t, h, frame(kindHello, u32(protocolVersion+1))), "protocol 3", "speaks 2", "same goccl")
	},
	"bad hello": func(t *testing.T, _ Config, h *hub) {
		wantText(t, sendFirstFrame(t, h, hello{version: protocolVersion, rank: 3, size: 3}.encode()), "malformed")
	},
	"no hello":        func(t *testing.T, _ Config, h *hub) { _ = sendFirstFrame(t, h, encodeFault(faultOf(2, nil))) },
	"oversized frame": func(t *testing.T, _ Config, h *hub) { _ = sendFirstFrame(t, h, []byte{byte(kindHello), 0, 1, 0, 0}) },
}

func TestStrangersDoNotDisturbJoin(t *testing.T) {
	t.Setenv("GOCCL_SECRET", "right")
	for name, visit := range strangers {
		for how, meet := range meetings {
			t.Run(name+" by "+how, func(t *testing.T) {
				cfg := meet(t, 3)
				waits := []func() (*Session, error){startJoin(t, cfg), startJoin(t, as(cfg, 1))}
				h := hubOf(t, cfg)
				entered(t, h, 2)
				visit(t, cfg, h)
				all := join(t, cfg, 2)
				for _, wait := range waits {
					s, err := wait()
					must(t, err)
					all = append(all, s)
				}
				barrier(t, all)
			})
		}
	}
}

func TestStrangersDoNotDisturbARunningJob(t *testing.T) {
	cfg := byID(t, 3)
	all := join(t, cfg)
	for _, visit := range strangers {
		visit(t, cfg, all[0].hub)
		barrier(t, all)
	}
	cfg.Size = 5
	wantTurnedAway(t, as(cfg, 4), "already started with 3 ranks")
	barrier(t, all)
}

func TestCrowdOfSilentStrangersIsBounded(t *testing.T) {
	t.Parallel()
	cfg := byID(t, 2)
	cfg.Timeout = long / 2 // less than a handshake may take
	h := hubOf(t, cfg)
	for range maxPending + 50 {
		dialHub(t, h)
	}
	barrier(t, join(t, cfg))
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.pending) > maxPending {
		t.Errorf("strangers hold %d descriptors", len(h.pending))
	}
}

func TestSlowCrowdIsKeptWhileSomePass(t *testing.T) {
	cfg := byID(t, 2)
	h := hubOf(t, cfg)
	join(t, cfg)
	var slow net.Conn
	for range maxPending {
		slow = dialHub(t, h)
	}
	testenv.Eventually(t, "the hub is full", func() bool { return !h.makeRoom() })
	h.mu.Lock()
	if h.lastAuthenticated.IsZero() {
		t.Error("the ranks' handshakes were not noted")
	}
	h.lastAuthenticated = time.Now().Add(long)
	for conn := range h.pending {
		h.pending[conn] = time.Now().Add(-2 * crowdedLimit)
	}
	h.mu.Unlock()
	h.makeRoom()
	must(t, auth.Client(slow, h.secret, authPurpose))
}

func TestMalformedFrameFromAMemberNamesIt(t *testing.T) {
	for _, bad := range [][]byte{frame(99), frame(kindWelcome), frame(kindEnter, []byte{9}), message{peer: 3}.encode()} {
		all := join(t, byID(t, 3))
		all[2].link.send(bad)
		wantFault(t, failureOf(t, all[0]), fault.ErrPeerLost, 2)
		wantText(t, all[0].Err(), "malformed")
	}
}

func TestStrangersAreLoggedOnce(t *testing.T) {
	var log testenv.Log
	cfg := byAddr(t, 2)
	cfg.Logger = log.Logger(slog.LevelInfo)
	startJoin(t, cfg)
	h := hubOf(t, cfg)
	for range 5 {
		strangers["garbage"](t, cfg, h)
	}
	testenv.Eventually(t, "a warning", func() bool { return log.Count("turned away") > 0 })
	join(t, cfg, 1)
	if n := log.Count("WARN"); n != 1 {
		t.Errorf("%d warnings", n)
	}
}
