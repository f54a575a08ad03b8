package nvrtc

/*
#include <signal.h>

static const int numbers[] = {SIGINT, SIGTERM, SIGXFSZ};
static struct sigaction saved[sizeof numbers / sizeof *numbers];

static void save_handlers(void) {
  for (unsigned i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], 0, &saved[i]);
}

static void restore_handlers(void) {
  for (unsigned i = 0; i < sizeof numbers / sizeof *numbers; i++) sigaction(numbers[i], &saved[i], 0);
}
*/
import "C"

import (
	"sync"
	"time"
)

var compiles struct {
	mu      sync.Mutex
	running int
}

// keepSignals guards the process's signal handlers until done is called. NVRTC installs its own
// while it compiles, and puts the old ones back without SA_ONSTACK, after which Ctrl-C would crash
// a Go program.
func keepSignals() (done func()) {
	compiles.mu.Lock()
	defer compiles.mu.Unlock()
	if compiles.running++; compiles.running == 1 {
		C.save_handlers()
	}
	stop := make(chan struct{})
	var guard sync.WaitGroup
	guard.Go(func() {
		ticker := time.NewTicker(2 * time.Millisecond)
		defer ticker.Stop()
		for {
			select {
			case <-ticker.C:
				C.restore_handlers()
			case <-stop:
				C.restore_handlers()
				return
			}
		}
	})
	return func() {
		close(stop)
		guard.Wait()
		compiles.mu.Lock()
		defer compiles.mu.Unlock()
		compiles.running--
	}
}
