package outside

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	// The builds here are offline, so go test must fetch the command's modules first.
	_ "github.com/goccl/goccl/cli"
)

// shell is a user's terminal on a machine with no GPU and no network.
type shell struct {
	dir string
	env []string
}

// newShell starts in an empty folder, and installs into bin, which leads its PATH. Of goccl's
// settings it keeps only those that say where compilers and compiled kernels are.
func newShell(t *testing.T, bin string) shell {
	kept := []string{"GOCCL_CACHE_DIR", "GOCCL_HOST_ARCH", "GOCCL_NVRTC", "GOCCL_NVCC"}
	env := slices.DeleteFunc(os.Environ(), func(setting string) bool {
		name, _, _ := strings.Cut(setting, "=")
		return strings.HasPrefix(name, "GOCCL_") && !slices.Contains(kept, name) || strings.HasPrefix(name, "GIT_")
	})
	return shell{t.TempDir(), append(env,
		"CHECKOUT="+checkoutPath(t), "GOBIN="+bin, "PATH="+bin+":"+os.Getenv("PATH"),
		"GOFLAGS=-buildvcs=false", "GOPROXY=off", "GOWORK=off",
		"GOCCL_DEVICE=host", "GOCCL_SOCKET_IFNAME==lo", "GOCCL_TUNING_FILE=off")}
}

func (s shell) in(dir string) shell { return shell{dir, s.env} }

func (s shell) with(settings ...string) shell { return shell{s.dir, slices.Concat(s.env, settings)} }

// run returns what a script prints. It must succeed, and print each of want.
func (s shell) run(t *testing.T, script string, want ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "bash", "-ec", script)
	cmd.Dir, cmd.Env = s.dir, append(slices.Clip(s.env), "PWD="+s.dir)
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", script, err, out)
	}
	for _, text := range want {
		if !strings.Contains(string(out), text) {
			t.Errorf("%s: no %q in:\n%s", script, text, out)
		}
	}
	return string(out)
}

func checkoutPath(t *testing.T) string {
	root, err := filepath.Abs(checkout)
	if err != nil {
		t.Fatal(err)
	}
	return root
}

// allRight ends the table of a benchmark whose checks have passed.
const allRight = "# Out of bounds values : 0 OK"
