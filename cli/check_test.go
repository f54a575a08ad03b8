package cli

import (
	"regexp"
	"testing"
)

func TestCheckPrintsOneMatrix(t *testing.T) {
	matrix := regexp.MustCompile(`algorithm +bits +graph\n.*AllReduce +oneshot +ok +ok\n`)
	for _, line := range []string{"check -g 2", "launch -n 2 -- goccl check"} {
		out := expect(t, command(t, line+" --collective allreduce --algo oneshot --promise graph,3"), 0)
		if len(matrix.FindAllString(out, -1)) != 1 {
			t.Errorf("%s printed:\n%s", line, out)
		}
	}
}
