package test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/bootstrap"
)

// event is what a rank's process tells the test.
type event struct {
	Name  string
	At    time.Time
	ID    *goccl.ID `json:",omitempty"`
	Error string    `json:",omitempty"`
	Kind  string    `json:",omitempty"` // of a *goccl.Error
	Peers []int     `json:",omitempty"`
	Wrong bool      `json:",omitempty"`
}

func tell(name string, err error) {
	e := event{Name: name, At: time.Now(), Wrong: errors.Is(err, errWrong)}
	if err != nil {
		e.Error = err.Error()
	}
	if failure, ok := errors.AsType[*goccl.Error](err); ok {
		e.Kind, e.Peers = failure.Kind.Error(), failure.Peers
	}
	_ = json.NewEncoder(os.Stdout).Encode(e) // the test notices what is missing
}

// newCrewRole makes a role for a crew. Rank 0 makes the ID, so the hub shares its fate.
func newCrewRole[A any](name string, do func(context.Context, goccl.Config, A) error) role[A] {
	return newRole(name, func(ctx context.Context, cfg goccl.Config, arg A) error {
		if cfg.Rank == 0 {
			newID := bootstrap.NewLoopbackID
			if os.Getenv(inNamespace) != "" {
				newID = bootstrap.NewID
			}
			id, err := newID()
			if err != nil {
				return err
			}
			_ = json.NewEncoder(os.Stdout).Encode(event{Name: "id", ID: &id})
		} else {
			tell("id", nil)
		}
		if err := json.NewDecoder(os.Stdin).Decode(&cfg.ID); err != nil {
			return err
		}
		go func() { // the input ends if the test dies
			_, _ = io.Copy(io.Discard, os.Stdin)
			os.Exit(3)
		}()
		return do(ctx, cfg, arg)
	})
}

// crew is a job's processes with no launcher, which would end them all when one fails.
type crew struct {
	t       *testing.T
	members []*member
}

type member struct {
	*exec.Cmd
	input  io.Writer
	events chan event // closed when the process has ended; only then may the rest be read
	errors bytes.Buffer
	exit   error
	told   []event
}

// start starts the ranks, each behind the command that wrap returns if it is not nil, and lets
// them go together. Those that are left are killed when the test ends.
func (r role[A]) start(t *testing.T, j job, arg A, wrap func(rank int) []string) *crew {
	t.Helper()
	c := &crew{t: t}
	t.Cleanup(c.end)
	for rank := range j.Ranks {
		argv := []string{self(t)}
		if wrap != nil {
			argv = append(wrap(rank), argv...)
		}
		m := &member{Cmd: exec.Command(argv[0], argv[1:]...), events: make(chan event, 64)}
		m.Env = append(append(os.Environ(), r.environment(t, j, arg)...),
			fmt.Sprint("GOCCL_RANK=", rank), fmt.Sprint("GOCCL_SIZE=", j.Ranks))
		m.Stderr = &m.errors
		output, err := m.StdoutPipe()
		if err == nil {
			m.input, err = m.StdinPipe()
		}
		if err == nil {
			err = m.Start()
		}
		if err != nil {
			t.Fatal(err)
		}
		c.members = append(c.members, m)
		go m.listen(output)
	}
	id := c.await(0, "id", time.Minute).ID
	for rank := 1; rank < j.Ranks; rank++ {
		c.await(rank, "id", time.Minute)
	}
	for _, m := range c.members {
		if err := json.NewEncoder(m.input).Encode(id); err != nil {
			t.Fatal(err)
		}
	}
	return c
}

func (m *member) listen(output io.Reader) {
	defer close(m.events)
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var e event
		if json.Unmarshal(lines.Bytes(), &e) == nil {
			m.told = append(m.told, e)
			m.events <- e
		}
	}
	m.exit = m.Wait()
}

// await returns a rank's next event of this name. With no name it waits for the process to end.
func (c *crew) await(rank int, name string, limit time.Duration) event {
	c.t.Helper()
	for expiry := time.After(limit); ; {
		select {
		case e, open := <-c.members[rank].events:
			if e.Name == name {
				return e
			}
			if !open {
				c.t.Fatalf("rank %d ended before %q", rank, name)
			}
		case <-expiry:
			c.signal(rank, syscall.SIGQUIT) // it then shows its stacks
			time.Sleep(500 * time.Millisecond)
			c.t.Fatalf("rank %d hangs: it has not reached %q in %v", rank, name, limit)
		}
	}
}

// finish waits for a rank's process, which must succeed.
func (c *crew) finish(rank int, limit time.Duration) {
	c.t.Helper()
	if c.await(rank, "", limit); c.members[rank].exit != nil {
		c.t.Errorf("rank %d: %v", rank, c.members[rank].exit)
	}
}

// signal does nothing to a process that has ended.
func (c *crew) signal(rank int, s os.Signal) { _ = c.members[rank].Process.Signal(s) }

func (c *crew) end() {
	var story strings.Builder
	for rank, m := range c.members {
		c.signal(rank, os.Kill)
		for range m.events { //nolint:revive // waits for the end
		}
		for _, e := range m.told[min(1, len(m.told)):] {
			fmt.Fprintf(&story, "\n[%d] %s %s %s", rank, e.At.Format("05.000"), e.Name, e.Error)
		}
		fmt.Fprintf(&story, "\n[%d] exit: %v %s", rank, m.exit, &m.errors)
	}
	if c.t.Failed() {
		c.t.Log(story.String())
	}
}
