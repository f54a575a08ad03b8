package outside

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestReadmesProgramAsAModuleOfItsOwn(t *testing.T) {
	sh := newShell(t, t.TempDir())
	readme, err := os.ReadFile(filepath.Join(checkout, "README.md"))
	for _, m := range codeBlock.FindAllSubmatch(readme, -1) {
		if string(m[1]) == "go" {
			err = os.WriteFile(filepath.Join(sh.dir, "main.go"), m[3], 0o644)
			break
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	sh.run(t, "go mod init first\n"+getCheckout)
	if out := sh.run(t, "go run ."); out != strings.Repeat("[4 6]\n", 4) {
		t.Errorf("got:\n%s", out)
	}
}
