package goccl

import (
	"fmt"
	"testing"
)

func TestChoiceAcrossNodes(t *testing.T) {
	for _, job := range []struct {
		cfg          Config
		small, large string
	}{
		{Config{Size: 2, RanksPerNode: 1}, "hierpacket", "hier"},
		{Config{Size: 4, RanksPerNode: 2, Deterministic: true}, "hierpacket", "hier"},
		{Config{Size: 3, RanksPerNode: 2}, "ring", "ring"},
		{Config{Size: maxHierNodes + 1, RanksPerNode: 1}, "hierpacket", "ring"},
		{Config{Size: maxHierNodes + 1, RanksPerNode: 1, Deterministic: true}, "ring", "ring"},
	} {
		job.cfg.Device, job.cfg.Net = "host", "tcp"
		err := Run(t.Context(), job.cfg, func(c *Comm) error {
			small, large := picked(c, 8, ""), picked(c, 1<<30, "")
			if small != job.small+" default" || large != job.large+" default" {
				return fmt.Errorf("picked %s and %s", small, large)
			}
			return nil
		})
		if err != nil {
			t.Errorf("%+v: %v", job, err)
		}
	}
}
