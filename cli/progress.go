package cli

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// progress draws a bar below the lines that are written to it. It draws only on a terminal.
type progress struct {
	lines io.Writer
	bar   *progressbar.ProgressBar
}

func newProgress(lines, screen io.Writer) *progress {
	if file, ok := screen.(*os.File); !ok || !term.IsTerminal(int(file.Fd())) {
		screen = io.Discard
	}
	return &progress{lines, progressbar.NewOptions(1, progressbar.OptionSetWriter(screen), progressbar.OptionShowCount(),
		progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())}
}

// A bar that cannot be drawn is no reason to stop, so its errors are dropped.
func (p *progress) set(done, total int) {
	if p.bar.GetMax() != total {
		p.bar.ChangeMax(total)
	}
	_ = p.bar.Set(done)
}

func (p *progress) finish() { _ = p.bar.Clear() }

func (p *progress) Write(text []byte) (int, error) {
	p.finish()
	return p.lines.Write(text)
}
