package lifeline

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// inherit opens a line and sets the variable as in a rank.
func inherit(t *testing.T) *Line {
	l, err := New()
	if err != nil {
		t.Fatal(err)
	}
	mine := l.File
	t.Cleanup(func() { l.Close(); mine.Close() })
	fd := int(mine.Fd())
	t.Setenv(variable, describe(fd, fd))
	l.File = nil // the launcher's copy
	return l
}

func watch(t *testing.T) (reasons chan error, stop func()) {
	reasons = make(chan error, 1)
	stop, err := Watch(func(why error) { reasons <- why })
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(stop)
	return reasons, stop
}

func TestEveryWatcherLearnsWhy(t *testing.T) {
	for want, end := range map[error]func(*Line){ErrAsked: (*Line).Close, ErrDied: func(l *Line) { l.end.Close() }} {
		l := inherit(t)
		first, _ := watch(t)
		second, _ := watch(t)
		stopped, stop := watch(t)
		stop()
		end(l)
		late, _ := watch(t)
		if len(late) == 0 {
			t.Errorf("%v: a late watcher was not told at once", want)
		}
		for _, reasons := range []chan error{first, second, late} {
			select {
			case got := <-reasons:
				if !errors.Is(got, want) {
					t.Errorf("got %v, want %v", got, want)
				}
			case <-time.After(20 * time.Second):
				t.Fatalf("never told: %v", want)
			}
		}
		if len(stopped) > 0 {
			t.Errorf("%v: a stopped watcher was told", want)
		}
	}
}

func TestVariableWithoutItsPipeIsIgnored(t *testing.T) {
	l := inherit(t)
	other, err := os.Open(os.DevNull) // always readable
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	for _, value := range []string{"", "x", "-1:", "99999:1:1", fmt.Sprint(other.Fd()), describe(int(other.Fd()), int(l.end.Fd()))} {
		t.Setenv(variable, value)
		if reasons, _ := watch(t); len(reasons) > 0 {
			t.Errorf("%q: %v", value, <-reasons)
		}
	}
}
