package goccl_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/internal/guests"
)

// smallCases runs each collective, a cycle of transfers, and the same on a part that spans nodes.
func smallCases(t *testing.T, c *goccl.Comm) {
	everyCollective(t, c, 70_001)
	shift(t, c, 300_001)
	part, err := c.Split(t.Context(), c.Rank()%2, -c.Rank())
	succeeds(t, err)
	defer part.Close()
	everyCollective(t, part, 5)
	shift(t, part, 5)
}

// TestCollectivesOverSoftRoCE needs GOCCL_TEST_GUESTS=1. Two guests have two ranks each.
func TestCollectivesOverSoftRoCE(t *testing.T) {
	if guest, ok := guests.Self(); ok {
		runInGuest(t, guest)
		return
	}
	cluster := guests.Boot(t, guests.Config{})
	// An emulated machine compiles too slowly, so the same job runs here first and fills a cache.
	settings := []string{"GOCCL_CACHE_DIR=" + filepath.Join(cluster.Shared(), "cache"), "GOCCL_HOST_ARCH=x86-64", "GOCCL_SECRET=for this test only"}
	for _, setting := range settings {
		name, value, _ := strings.Cut(setting, "=")
		t.Setenv(name, value)
	}
	here := job(4, 2)
	here.Device, here.Timeout = "host", 2*time.Minute
	onJobs(t, smallCases, here)

	outputs, err := cluster.Run(t.Context(), append(append([]string{"env"}, settings...), guests.TestCommand(t, "^"+t.Name()+"$")...)...)
	succeeds(t, err)
	for guest, output := range outputs {
		if strings.Count(output, "passed over ib") != 2 {
			t.Errorf("guest %d did not pass on both ranks:\n%s", guest, output)
		}
	}
}

func runInGuest(t *testing.T, guest guests.Guest) {
	var ranks sync.WaitGroup
	for place := range 2 {
		ranks.Go(func() {
			cfg := hostConfig(2 * guest.Count)
			cfg.Rank, cfg.Addr, cfg.Net, cfg.Timeout = 2*guest.Index+place, fmt.Sprint(guests.Addr(0, 0), ":20000"), "ib", 3*time.Minute
			c, err := goccl.Init(t.Context(), cfg)
			succeeds(t, err)
			defer c.Close()
			smallCases(t, c)
			connections, err := c.Group().Connections(t.Context(), []int{(c.Rank() + 2) % c.Size()})
			succeeds(t, err)
			succeeds(t, c.Group().Session().Barrier(t.Context()))
			fmt.Println("passed over", connections[0].Name())
		})
	}
	ranks.Wait()
}
