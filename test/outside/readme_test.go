package outside

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"
)

func TestReadmesProgramAsAModuleOfItsOwn(t *testing.T) {
	root, err := filepath.Abs(checkout)
	readme, readmeErr := os.ReadFile(filepath.Join(root, "README.md"))
	sums, sumsErr := os.ReadFile(filepath.Join(root, "go.sum"))
	files := fstest.MapFS{
		"go.sum": {Data: sums},
		"go.mod": {Data: fmt.Appendf(nil, "module first\ngo 1.26\nrequire %s v0.0.0\nreplace %[1]s => %q\n", module, root)},
	}
	for _, m := range codeBlock.FindAllSubmatch(readme, -1) {
		if string(m[1]) == "go" {
			files["main.go"] = &fstest.MapFile{Data: m[3]}
			break
		}
	}
	cmd := exec.CommandContext(t.Context(), "go", "run", ".")
	cmd.Dir = t.TempDir()
	if err := cmp.Or(err, readmeErr, sumsErr, os.CopyFS(cmd.Dir, files)); err != nil {
		t.Fatal(err)
	}
	cmd.Env = append(cmd.Environ(), "GOFLAGS=-mod=mod -buildvcs=false", "GOPROXY=off", "GOWORK=off", "GOCCL_DEVICE=host")
	if out, err := cmd.CombinedOutput(); err != nil || string(out) != strings.Repeat("[4 6]\n", 4) {
		t.Errorf("got %v:\n%s", err, out)
	}
}
