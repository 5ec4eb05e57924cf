package testenv

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"
)

// SelfArgs returns the command line that runs this test alone.
func SelfArgs(t *testing.T) []string {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	var pattern []string
	for part := range strings.SplitSeq(t.Name(), "/") {
		pattern = append(pattern, "^"+regexp.QuoteMeta(part)+"$")
	}
	args := []string{self, "-test.v", "-test.run=" + strings.Join(pattern, "/"), fmt.Sprint("-test.short=", testing.Short())}
	if deadline, ok := t.Deadline(); ok {
		// The child times out first, so that its stacks are the ones shown.
		args = append(args, fmt.Sprint("-test.timeout=", time.Until(deadline)*9/10))
	}
	return args
}

// Rerun runs this test again, alone, in a child whose whole environment is env. It skips if the
// child did, and fails unless the child passed.
func Rerun(t *testing.T, env []string) {
	t.Helper()
	args := SelfArgs(t)
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	// Without this setting, the race detector would otherwise idle for a second as each child
	// exits.
	cmd.Env = slices.Concat(env, []string{"GORACE=atexit_sleep_ms=0 " + os.Getenv("GORACE")})
	out, err := cmd.CombinedOutput()
	t.Logf("in a child process:\n%s", out)
	switch {
	case err != nil:
		t.Fatalf("the child failed: %v", err)
	case strings.Contains(string(out), "--- SKIP: "+t.Name()+" "):
		t.SkipNow()
	case !strings.Contains(string(out), "--- PASS: "+t.Name()+" "):
		t.Fatal("the child did not pass the test")
	}
}
