package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestOnTheHost(t *testing.T) {
	t.Setenv("GOCCL_DEVICE", "host")
	out, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "all 1048576 sums are exact") {
		t.Errorf("%v\n%s", err, out)
	}
}
