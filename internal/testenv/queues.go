package testenv

import "github.com/goccl/goccl/internal/cudrv"

// Tests look for a GPU before they start their ranks, often as goroutines, which need every queue.
// A process that is one rank of several learns so in time, when it joins.
func init() { cudrv.Expect(1) }
