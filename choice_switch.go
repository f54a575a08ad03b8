package goccl

import (
	"context"

	"github.com/goccl/goccl/algorithms/nvls"
	"github.com/goccl/goccl/channel"
)

const switchAlgorithm = "nvls"

// trySwitch opens the switch before the automatic choice first uses it for a key. If that fails,
// all ranks go on without it.
func (c *Comm) trySwitch(key planKey, setUp setUpFunc) error {
	if key.algorithm != "" || c.plans[planKey{key.collective, key.kind, switchAlgorithm}] != nil {
		return nil
	}
	return setUp(context.Background(), "try the switch", func(ctx context.Context) error {
		usable, err := c.switchUsable(ctx)
		if !usable {
			c.choice.forget()
		}
		return err
	})
}

// switchPossible reports whether the automatic choice may try nvls. It costs nothing and is the same
// on every rank. It turns false when the switch fails to open.
func (c *Comm) switchPossible() bool {
	return !c.cfg.Deterministic && len(c.group.Topology().Nodes) == 1 && c.group.SwitchMode() == channel.RealSwitch
}

// switchUsable tells every rank alike whether a real switch works, by opening it. The error is the
// communicator's failure. It is a set-up, and takes nvls's scratch and multicast objects, so call it
// only once a call would use them.
func (c *Comm) switchUsable(ctx context.Context) (bool, error) {
	if !c.switchPossible() {
		return false, nil
	}
	_, err := nvls.Open(ctx, c.group)
	if err == nil {
		return true, nil
	}
	if failure := c.group.Err(); failure != nil {
		return false, failure
	}
	c.group.Logger().Warn("doing without the NVSwitch; GOCCL_NVLS=off spares the attempt", "cause", err)
	return false, nil
}
