package main

import (
	"os/exec"
	"strings"
	"testing"
)

func TestOnTheHost(t *testing.T) {
	t.Setenv("GOCCL_DEVICE", "host")
	out, err := exec.CommandContext(t.Context(), "go", "run", ".").CombinedOutput()
	if err != nil || !strings.Contains(string(out), "4 processes summed") {
		t.Errorf("%v\n%s", err, out)
	}
}
