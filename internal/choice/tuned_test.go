package choice_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/goccl/goccl"
	"github.com/goccl/goccl/algorithms"
	"github.com/goccl/goccl/channel"
	"github.com/goccl/goccl/internal/choice"
	"github.com/goccl/goccl/internal/choice/tuning"
)

// stub is an algorithm that is chosen, and never prepared.
type stub struct {
	algorithms.Algorithm
	id        algorithms.Collective
	name      string
	rankOrder bool
}

func (s stub) Name() string                      { return s.name }
func (s stub) Collective() algorithms.Collective { return s.id }
func (s stub) Traits() algorithms.Traits         { return algorithms.Traits{RankOrder: s.rankOrder} }

func (s stub) Check(*channel.Group, algorithms.Kind) error {
	if s.name == "averse" {
		return errors.ErrUnsupported
	}
	return nil
}

// The default algorithm of ordered combines in rank order, and that of loose does not.
var ordered, loose = define("Ordered"), define("Loose")

func define(name string) algorithms.Collective {
	id, err := algorithms.Define(algorithms.Definition{Name: name, Check: func(*algorithms.Call) error { return nil }})
	if err != nil {
		panic(err)
	}
	return id
}

func init() {
	for _, s := range []stub{
		{id: algorithms.AllGather, name: "tree"}, {id: algorithms.ReduceScatter, name: "tree"}, {id: algorithms.Reduce, name: "tree"},
		{id: ordered, name: "averse"}, {id: ordered, name: "first", rankOrder: true}, {id: ordered, name: "mesh", rankOrder: true}, {id: ordered, name: "tree"},
		{id: loose, name: "first"}, {id: loose, name: "mesh", rankOrder: true}, {id: loose, name: "tree"},
	} {
		if err := algorithms.Register(s); err != nil {
			panic(err)
		}
	}
}

// of returns r as a result for another collective.
func of(collective string, r tuning.Result) tuning.Result {
	r.Collective = collective
	return r
}

func TestEachCollectiveFollowsItsOwnResults(t *testing.T) {
	// With two ranks, a size of 1 MiB is a call of this many bytes.
	calls := map[algorithms.Collective]int{
		algorithms.AllGather: mib / 2, algorithms.ReduceScatter: mib / 2, algorithms.AllToAll: mib / 2, algorithms.Broadcast: mib, algorithms.Reduce: mib,
	}
	results := []tuning.Result{result(mib, "oneshot", 9, 1)}
	for c := range calls {
		results = append(results, of(c.String(), result(mib, "oneshot", int(c), 2)), of(c.String(), result(4*mib, "mesh", 0, 2)))
	}
	settings := everywhere(choice.Settings{TuningFile: tuningFile(t, results...)})
	for c, n := range calls {
		tuned := "oneshot " + algorithms.Tuning{Blocks: int(c)}.String()
		for _, symmetric := range []bool{false, true} {
			log := checkPicksOf(t, c, symmetric, goccl.Config{Size: 2}, settings,
				pick{n/2 - 1, "", "allpairs default"}, pick{n / 2, "", tuned}, pick{2 * n, "", tuned}, pick{2 * n, "oneshot", tuned},
				pick{2*n + 1, "", "mesh default"}, pick{8 * n, "", "mesh default"}, pick{8*n + 1, "", "allpairs default"}, pick{2*n + 1, "oneshot", "oneshot default"})
			if log != "" {
				t.Errorf("the log is:\n%s", log)
			}
		}
	}
}

func TestResultsThatNoCallCanUseAreReported(t *testing.T) {
	symmetric := result(mib, "mesh", 0, 1)
	symmetric.Symmetric = true
	settings := everywhere(choice.Settings{TuningFile: tuningFile(t, of("broadcast", symmetric), of("loose", symmetric),
		of("Reduce-Scatter", result(mib, "mesh", 0, 1)), of("barrier", result(8, "mesh", 0, 1)), of("theirs", result(mib, "mesh", 0, 1)))})
	log := checkPicksOf(t, algorithms.Broadcast, true, goccl.Config{Size: 2}, settings, pick{mib, "", "allpairs default"})
	holdsOnce(t, log, "serves both kinds", `write \"reducescatter\"`, "nothing to tune")
	if strings.Contains(log, "theirs") {
		t.Errorf("another program's collective got a warning:\n%s", log)
	}
	checkPicksOf(t, loose, true, goccl.Config{Size: 2}, settings, pick{mib, "", "mesh default"})
	checkPicksOf(t, loose, false, goccl.Config{Size: 2}, settings, pick{mib, "", "first default"})
}

func TestADeviceInAnotherCaseIsReported(t *testing.T) {
	path := tuningFile(t, result(mib, "packet", 0, 1))
	file, err := tuning.Load(path)
	if err == nil {
		file.Tables[0].Device = strings.ToLower(file.Tables[0].Device) + "\u00a0"
		err = file.Save(path)
	}
	if err != nil {
		t.Fatal(err)
	}
	log := checkPicks(t, goccl.Config{Size: 2}, everywhere(choice.Settings{TuningFile: path}), pick{mib, "", "allpairs default"})
	holdsOnce(t, log, "spell its device")
}

func TestDeterministicKeepsTheBitsOfEveryCollective(t *testing.T) {
	for c, want := range map[algorithms.Collective]string{
		algorithms.AllGather: "tree default", algorithms.ReduceScatter: "mesh blocks=1", algorithms.Reduce: "mesh blocks=1",
		ordered: "mesh blocks=1", loose: "first default",
	} {
		name := c.String()
		settings := choice.Settings{TuningFile: tuningFile(t, of(name, result(mib, "tree", 0, 1)), of(name, result(mib, "mesh", 1, 2)), of(name, result(mib, "first", 2, 3)))}
		checkPicksOf(t, c, false, goccl.Config{Size: 2}, everywhere(settings), pick{mib, "", "tree default"})
		settings.Deterministic = true
		checkPicksOf(t, c, false, goccl.Config{Size: 2}, everywhere(settings), pick{mib, "", want})
	}
}

func TestARefusalAtLaunchSparesOtherCollectives(t *testing.T) {
	shared := result(mib, "oneshot", 2, 1)
	settings := everywhere(choice.Settings{TuningFile: tuningFile(t, shared, of("broadcast", shared))})
	withChoosers(t, goccl.Config{Size: 2}, settings, func(_ *goccl.Comm, chooser *choice.Chooser[struct{}]) {
		broadcast := choice.Key{Collective: algorithms.Broadcast}
		chooser.LaunchFailed(chooser.Pick(broadcast, mib, false), errors.ErrUnsupported)
		if refused, other := chooser.Pick(broadcast, mib, false), chooser.Pick(choice.Key{}, mib, false); refused.Algorithm != "allpairs" || other.Algorithm != "oneshot" {
			t.Errorf("broadcast has %s, and all-reduce %s", refused.Algorithm, other.Algorithm)
		}
	})
}
