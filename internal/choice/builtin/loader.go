package builtin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/algorithms/pointtopoint"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/device"
	"github.com/goccl/goccl/internal/kernelset"
	"github.com/goccl/goccl/jit"
)

// Mode says which kernels run. It is the value of GOCCL_KERNELS, and ranks need not agree on it.
type Mode string

// The modes.
const (
	Auto    Mode = "auto"    // the general ones until the special ones are loaded
	General Mode = "general" // always
	Special Mode = "special" // always: a first call waits for the compiler, and for a quiet GPU
)

var specialByDefault atomic.Bool

// PreferSpecial makes Special the default in this process, for programs that measure kernels.
func PreferSpecial() { specialByDefault.Store(true) }

// Loader gets the kernels for one communicator. Its methods need the communicator's lock.
type Loader struct {
	Mode Mode

	g        *channel.Group
	backlog  *backlog
	generals map[string][]device.Kernel // by keyOf their source, as are specials
	specials map[string]*special
	ctx      context.Context // of the builds in the background
	cancel   context.CancelFunc
	warned   sync.Once
}

// NewLoader returns a loader in the mode that the environment asks for.
func NewLoader(g *channel.Group) *Loader {
	info, mode := g.Device().Info(), Auto
	if info.Kind == device.Host || specialByDefault.Load() { // the host can load at any time
		mode = Special
	}
	l := &Loader{Mode: cmp.Or(Mode(os.Getenv("GOCCL_KERNELS")), mode), g: g, backlog: backlogOf(info)}
	l.generals, l.specials = map[string][]device.Kernel{}, map[string]*special{}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	return l
}

// Close gives up the builds that have not begun. Those that have go on, and fill the cache.
func (l *Loader) Close() {
	l.cancel()
	l.backlog.remove(func(s *special) bool { return s.owner == l })
}

// Preload puts the general kernels on a GPU, unless the process has done so before. It cannot fail:
// the call that needs a missing kernel tries again, and reports what is wrong.
func (l *Loader) Preload(ctx context.Context) {
	info := l.g.Device().Info()
	if info.Kind != device.CUDA {
		return
	}
	sources := []jit.Source{pointtopoint.Source()}
	if l.Mode != Special {
		sources = GeneralSources(info.Target, info.Multicast && l.g.Sharers() == 1)
	}
	var builds errgroup.Group
	builds.SetLimit(runtime.GOMAXPROCS(0))
	// Processes that share a cache start at different places, and so share the work.
	first := l.g.Rank() * len(sources) / min(l.g.Size(), len(sources))
	loaded := make([][]device.Kernel, len(sources))
	for step := range sources {
		i := (first + step) % len(sources)
		builds.Go(func() (err error) {
			loaded[i], err = l.loadIfQuiet(ctx, sources[i])
			return err
		})
	}
	if err := builds.Wait(); err != nil && ctx.Err() == nil && !errors.Is(err, jit.ErrNoCompiler) {
		l.g.Logger().Warn("a general kernel is missing, so first calls may wait for the compiler and for other communicators", "cause", err)
	}
	for i, src := range sources {
		l.generals[keyOf(src)] = loaded[i]
	}
}

// Begin starts to build an algorithm's special kernels, if it has general ones too.
func (l *Loader) Begin(a algorithms.Algorithm, kind algorithms.Kind) {
	if a := own(a); a != nil && l.Mode == Auto {
		l.special(a, kind)
	}
}

// Prepare is the Prepare of an algorithm from the registry. If patient, it waits for the compiler.
func (l *Loader) Prepare(ctx context.Context, a algorithms.Algorithm, kind algorithms.Kind, patient bool) (algorithms.Plan, error) {
	ctx, builtIn := Context(ctx, a), own(a)
	if builtIn == nil || l.Mode == Special {
		return a.Prepare(ctx, l.g, kind)
	}
	p, src := &plan{}, l.source(builtIn, kind)
	var err error
	p.Plan, err = a.Prepare(kernelset.WithLoader(ctx, func(ctx context.Context) (kernels []device.Kernel, err error) {
		// The same set-up as the group's Load, in which ranks of another mode are.
		err = l.g.SetUp(ctx, "load "+src.Name, func(ctx context.Context) (err error) {
			kernels, err = l.choose(ctx, p, builtIn, kind, patient)
			return err
		})
		return kernels, err
	}), l.g, kind)
	if err != nil || p.slots == nil {
		return p.Plan, err
	}
	return p, nil
}

// choose returns the special kernels if they can be had now, and otherwise p's slots.
func (l *Loader) choose(ctx context.Context, p *plan, a algorithm, kind algorithms.Kind, patient bool) ([]device.Kernel, error) {
	if l.Mode == Auto {
		if p.special = l.special(a, kind); patient {
			p.special.await(ctx.Done())
		}
		l.backlog.load(l, true)
		if kernels := p.special.kernels.Load(); kernels != nil {
			return *kernels, nil
		}
	}
	general, err := l.general(ctx, a)
	if general != nil {
		return p.fill(general), nil
	}
	l.g.Logger().Debug("waiting for a special kernel, for want of a general one", "algorithm", a.Name(), "cause", err)
	return l.Load(ctx, l.source(a, kind))
}

// Load returns a source's kernels, inside a set-up. Unless Preload has them, it waits for the compiler
// and for a quiet GPU.
func (l *Loader) Load(ctx context.Context, src jit.Source) ([]device.Kernel, error) {
	if kernels := l.generals[keyOf(src)]; kernels != nil {
		return kernels, nil
	}
	image, err := l.g.Build(ctx, src)
	if err != nil {
		return nil, err
	}
	module, err := l.g.Device().Load(ctx, image)
	if err != nil {
		return nil, err
	}
	return kernelset.Find(module, src.Kernels)
}

func (l *Loader) source(a algorithm, kind algorithms.Kind) jit.Source {
	return a.Source(kind, l.g.Device().Info().Target, l.g.NodeRanks())
}

// keyOf tells the built-in sources apart. Several kinds can share one.
func keyOf(src jit.Source) string { return fmt.Sprint(src.Name, src.Defines) }

// general returns an algorithm's general kernels, or nil if they cannot be had without waiting.
func (l *Loader) general(ctx context.Context, a algorithm) ([]device.Kernel, error) {
	src := generalSource(a, l.g.Device().Info().Target)
	if kernels := l.generals[keyOf(src)]; kernels != nil {
		return kernels, nil
	}
	return l.loadIfQuiet(ctx, src)
}

// special returns an algorithm's special kernels, which it first looks for or starts to build.
func (l *Loader) special(a algorithm, kind algorithms.Kind) *special {
	src := l.source(a, kind)
	key := keyOf(src)
	if l.specials[key] == nil {
		l.specials[key] = l.start(src)
	}
	return l.specials[key]
}

// loadIfQuiet builds a source. Its kernels are nil if loading them could wait for another's.
func (l *Loader) loadIfQuiet(ctx context.Context, src jit.Source) ([]device.Kernel, error) {
	image, err := l.g.Build(ctx, src)
	if err != nil {
		return nil, err
	}
	return l.place(image, src, true)
}

// gpu is what a cuda device offers beyond [device.Device].
type gpu interface {
	Quiet(afterOwnGraphs bool) bool
	LoadIfQuiet(image *device.Image, afterOwnGraphs bool) (device.Module, error)
}

func (l *Loader) quiet(afterOwnGraphs bool) bool {
	dev, ok := l.g.Device().(gpu)
	return !ok || dev.Quiet(afterOwnGraphs)
}

// place is the second half of loadIfQuiet.
func (l *Loader) place(image *device.Image, src jit.Source, afterOwnGraphs bool) (kernels []device.Kernel, err error) {
	var module device.Module
	if dev, ok := l.g.Device().(gpu); ok {
		module, err = dev.LoadIfQuiet(image, afterOwnGraphs)
	} else {
		module, err = l.g.Device().Load(l.ctx, image)
	}
	if module == nil || err != nil {
		return nil, err
	}
	return kernelset.Find(module, src.Kernels)
}
