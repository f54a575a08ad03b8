package launch

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

// standInMPS puts the stand-in first in PATH. Its function lists the temporary files that exist.
func standInMPS(t *testing.T) (notes, func() []string) {
	n := newNotes(t)
	bin, err := filepath.Abs("testdata")
	must(t, err)
	tmp, err := os.MkdirTemp("/tmp", "") //nolint:usetesting // t.TempDir is too long for a socket's path
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(tmp) })
	t.Setenv("PATH", bin+":"+os.Getenv("PATH"))
	t.Setenv("TMPDIR", tmp)
	return n, func() []string {
		names, _ := filepath.Glob(tmp + "/*")
		return names
	}
}

func TestMPSSurroundsTheJob(t *testing.T) {
	for _, status := range []string{"0", "4"} {
		n, leftovers := standInMPS(t)
		_, err := capture(t, Options{
			Ranks: 1, MPS: true, Env: []string{"CUDA_VISIBLE_DEVICES=2", "CUDA_MPS_PIPE_DIRECTORY=/another"},
			Command: shell(`
				ls -ld $CUDA_MPS_LOG_DIRECTORY/.. >$NOTES/mode; echo $CUDA_MPS_PIPE_DIRECTORY >$NOTES/pipe
				kill -0 $(cat $CUDA_MPS_PIPE_DIRECTORY/*.pid) && echo rank ${CUDA_VISIBLE_DEVICES-unset} >>$NOTES/events
				exit ` + status),
		})
		if status == "0" {
			must(t, err)
		} else {
			wantRank(t, err, 0, 4)
		}
		if got := n.read("events"); got != "start 2\nrank unset\nquit" || len(leftovers()) > 0 {
			t.Errorf("events %q, and %v left", got, leftovers())
		}
		wantText(t, n.read("mode"), "drwx------")
		wantText(t, n.read("pipe"), os.TempDir()+"/goccl-mps-")
		n.wantGone("daemon", "server")
	}
}

func TestMPSFolderFitsASocketPath(t *testing.T) {
	standInMPS(t)
	t.Setenv("TMPDIR", "/"+strings.Repeat("deep/", 20))
	out, err := capture(t, Options{Ranks: 1, MPS: true, Command: shell("echo $CUDA_MPS_PIPE_DIRECTORY/control_privileged")})
	if err != nil || len(out) > 108 {
		t.Errorf("got %q, %v", out, err)
	}
}

func TestMPSMissing(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	_, err := capture(t, Options{Ranks: 1, MPS: true, Command: role("gather")})
	wantText(t, err, mpsProgram, "install", "without MPS")
}

func TestMPSFailsToStart(t *testing.T) {
	n, leftovers := standInMPS(t)
	_, err := capture(t, Options{Ranks: 1, MPS: true, Env: []string{"MPS_FAULT=start"}, Command: shell("echo rank >$NOTES/events")})
	wantText(t, err, "did not start", "cannot start", "no GPU found")
	if n.read("events") != "" || len(leftovers()) > 0 {
		t.Errorf("events %q, and %v left", n.read("events"), leftovers())
	}
}

func TestMPSThatWillNotQuitIsKilled(t *testing.T) {
	set(t, &mpsLimit, 2*time.Second)
	n, leftovers := standInMPS(t)
	_, err := capture(t, Options{Ranks: 1, MPS: true, Env: []string{"MPS_FAULT=quit"}, Command: shell("true")})
	must(t, err)
	n.wantGone("daemon", "server")
	if len(leftovers()) > 0 {
		t.Errorf("%v left", leftovers())
	}
}

func TestMPSSparesAStrangerInItsPidFile(t *testing.T) {
	m := &mps{dir: t.TempDir()}
	must(t, os.Mkdir(m.dir+"/pipe", 0o700))
	n := newNotes(t)
	begin(t, Options{Ranks: 1, Command: shell("echo $$ >$NOTES/stranger.pid; exec sleep 60")})
	must(t, os.WriteFile(m.dir+"/pipe/"+mpsProgram+".pid", []byte(n.await("stranger.pid")), 0o600))
	must(t, m.stop())
	if !n.alive("stranger") {
		t.Error("a process that is not the daemon was killed")
	}
}
