// Package kit is what packages fused and experts share: two headers, a mesh, a stage, and the plumbing of an
// algorithm. Like them it uses exported API alone.
package kit

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/jit"
)

//go:embed *.h
var headers embed.FS

// Algorithm is an [algorithms.Algorithm] made of its parts.
type Algorithm struct {
	Label   string
	OneNode bool
	Types   []algorithms.Type // nil: all
	Untyped bool              // one build serves them all
	Files   fs.FS             // the source and its own headers
	File    string
	Kernels func(device.Target) []string
	Tunings func(*channel.Group) []algorithms.Tuning
	Plan    func(context.Context, *channel.Group, []device.Kernel) (algorithms.Plan, error)

	collective algorithms.Collective
}

// Define defines a collective, and registers its algorithms.
func Define(d algorithms.Definition, all ...Algorithm) (algorithms.Collective, error) {
	id, err := algorithms.Define(d)
	for i := 0; i < len(all) && err == nil; i++ {
		all[i].collective = id
		err = algorithms.Register(&all[i])
	}
	return id, err
}

// Name implements [algorithms.Algorithm].
func (a *Algorithm) Name() string { return a.Label }

// Collective implements [algorithms.Algorithm].
func (a *Algorithm) Collective() algorithms.Collective { return a.collective }

// Grid implements [algorithms.Algorithm].
func (a *Algorithm) Grid(g *channel.Group) []algorithms.Tuning { return a.Tunings(g) }

// Traits is for [algorithms.TraitsOf].
func (a *Algorithm) Traits() algorithms.Traits {
	return algorithms.Traits{OneNode: a.OneNode, Float8: true}
}

func (a *Algorithm) takes(t algorithms.Type) bool {
	return a.Types == nil || slices.Contains(a.Types, t)
}

// Check implements [algorithms.Algorithm].
func (a *Algorithm) Check(g *channel.Group, kind algorithms.Kind) error {
	switch {
	case !a.takes(kind.Type):
		return fmt.Errorf("%w: %v does not take %v; use one of %v", errors.ErrUnsupported, a.collective, kind.Type, a.Types)
	case a.OneNode:
		return algorithms.OneNode(g, a.Label)
	}
	return nil
}

// Source implements [algorithms.Sourcer].
func (a *Algorithm) Source(kind algorithms.Kind, target device.Target, nodeRanks int) jit.Source {
	if a.Untyped || !a.takes(kind.Type) { // "goccl build" asks every algorithm for the same types
		kind.Type = algorithms.BFloat16
	}
	text, _ := fs.ReadFile(a.Files, a.File) // it is embedded, so reading cannot fail
	return jit.Source{Name: a.File, Text: string(text), Headers: withHeaders{a.Files}, Defines: kind.Defines(target, nodeRanks), Kernels: a.Kernels(target)}
}

// withHeaders is a flat folder, with this package's headers added.
type withHeaders struct{ own fs.FS }

func (w withHeaders) Open(name string) (fs.File, error) {
	if file, err := w.own.Open(name); err == nil {
		return file, nil
	}
	return headers.Open(name)
}

func (w withHeaders) ReadDir(name string) ([]fs.DirEntry, error) {
	own, err := fs.ReadDir(w.own, name)
	shared, _ := headers.ReadDir(name)
	return append(own, shared...), err
}

// Prepare implements [algorithms.Algorithm].
func (a *Algorithm) Prepare(ctx context.Context, g *channel.Group, kind algorithms.Kind) (algorithms.Plan, error) {
	kernels, err := algorithms.Load(ctx, g, a, kind)
	if err != nil {
		return nil, err
	}
	return a.Plan(ctx, g, kernels)
}

// Named is the Kernels of a source that has the same ones on every target.
func Named(kernels ...string) func(device.Target) []string {
	return func(device.Target) []string { return kernels }
}

// Threads returns the threads of a block that would have these on a GPU.
func Threads(g *channel.Group, onGPU int) int {
	if info := g.Device().Info(); info.Kind == device.Host {
		return info.Threads
	}
	return onGPU
}

// Blocks returns the call's tuned blocks, or else the most that are worth launching.
func Blocks(call *algorithms.Call) int {
	switch {
	case call.Tuning.Blocks > 0:
		return call.Tuning.Blocks
	case call.Group.Device().Info().Kind == device.Host:
		return 1
	}
	return call.Group.UsualBlocks()
}

// CeilDiv divides, rounding up.
func CeilDiv(a, b int) int { return (a + b - 1) / b }

// Bit returns a kernel's form of a bool.
func Bit(b bool) uint32 {
	if b {
		return 1
	}
	return 0
}

// Apart refuses a call in which one of the written buffers overlaps any other. The buffers begin with
// so many pairs that may be in place.
func Apart(call *algorithms.Call, pairs int, written ...int) error {
	names := call.Collective.Definition().Buffers
	for _, i := range written {
		for j := range call.Buffers {
			a, b := &call.Buffers[i], &call.Buffers[j]
			if i != j && a.Overlaps(b) && (i >= 2*pairs || i/2 != j/2 || a.Ptr != b.Ptr) {
				return fmt.Errorf("%v's %s overlaps its %s; use buffers that are apart", call.Collective, names[i], names[j])
			}
		}
	}
	return nil
}

// Local marks buffers that no peer touches, so that they may lie anywhere on each rank.
func Local(call *algorithms.Call, buffers ...int) {
	for _, i := range buffers {
		call.Buffers[i].Symmetric = nil
	}
}
