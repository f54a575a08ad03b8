package launch

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestLinesStayWhole(t *testing.T) {
	var stdout, stderr bytes.Buffer
	_, wait := begin(t, Options{Ranks: 2, Prefix: true, Stdout: &stdout, Stderr: &stderr, Command: shell(`
		printf 'half '; echo oops >&2; sleep 0.1; printf 'of %s\n\nunended' $GOCCL_RANK`)})
	must(t, wait())
	wantLines(t, stdout.String(), "[0] half of 0", "[0] ", "[0] unended", "[1] half of 1", "[1] ", "[1] unended")
	wantLines(t, stderr.String(), "[0] oops", "[1] oops")
}

func TestLongLines(t *testing.T) {
	o := Options{Ranks: 1, Command: shell(fmt.Sprintf(`printf '%%0%dd\nend'`, 2*maxLine))}
	piece := strings.Repeat("0", maxLine)
	out, err := capture(t, o)
	if err != nil || out != piece+piece+"\nend" {
		t.Errorf("without a prefix: %d bytes, %v", len(out), err)
	}
	o.Prefix = true
	out, err = capture(t, o)
	must(t, err)
	wantLines(t, out, "[0] "+piece, "[0] "+piece, "[0] end")
}

func TestFileIsHandedToTheRanks(t *testing.T) {
	file, err := os.Create(t.TempDir() + "/out")
	must(t, err)
	defer file.Close()
	must(t, Run(t.Context(), Options{Ranks: 1, Stdout: file, Command: shell("test -f /dev/stdout")}))
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestFailedWriterIsReportedAndBlocksNobody(t *testing.T) {
	broken := writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe })
	_, wait := begin(t, Options{Ranks: 1, Stdout: broken, Command: []string{"seq", "50000"}})
	if err := wait(); !errors.Is(err, io.ErrClosedPipe) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v", err)
	}
}

func TestSlowWriterGetsAllThoughThePipeStaysOpen(t *testing.T) {
	n := newNotes(t)
	var out bytes.Buffer
	slow := writerFunc(func(p []byte) (int, error) {
		time.Sleep(300 * time.Millisecond)
		return out.Write(p)
	})
	_, wait := begin(t, Options{Ranks: 1, Stdout: slow, Command: shell(`
		setsid sh -c 'echo $$ >$NOTES/escaped.pid; exec sleep 60' &
		until [ -s $NOTES/escaped.pid ]; do sleep 0.01; done
		echo first; sleep 0.05; echo last`)})
	must(t, wait())
	if !n.alive("escaped") {
		t.Fatal("Run waited for a process outside the job")
	}
	must(t, syscall.Kill(n.pid("escaped"), syscall.SIGKILL))
	wantLines(t, out.String(), "first", "last")
}
