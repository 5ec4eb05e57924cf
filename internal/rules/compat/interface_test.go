//go:build linux && amd64

package compat

import (
	"debug/elf"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// facts holds what was seen of each part of the interface, such as a flag's shorthand and default.
// A fact has no spaces. In a file, each part has a line of the form "name: fact fact".
type facts map[string][]string

func (f facts) add(name string, more ...string) {
	f[name] = slices.Compact(slices.Sorted(slices.Values(append(f[name], more...))))
}

func (f facts) addLine(line string) {
	name, rest, _ := strings.Cut(line, ": ")
	f.add(name, strings.Fields(rest)...)
}

// compare requires every fact that a release has in the named file, and allows more. With -record
// it writes that file instead, so the release and today's product are examined by the same code.
func (f facts) compare(t *testing.T, file string) {
	t.Helper()
	if *record != "" {
		var text strings.Builder
		for _, name := range slices.Sorted(maps.Keys(f)) {
			fmt.Fprintf(&text, "%s: %s\n", name, strings.Join(f[name], " "))
		}
		dir := filepath.Join("testdata", *record, "interface")
		require.NoError(t, os.MkdirAll(dir, 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(dir, file), []byte(text.String()), 0o644))
		return
	}
	eachRelease(t, func(t *testing.T, release string) {
		released := facts{}
		for _, line := range readLines(t, release, "interface", file) {
			released.addLine(line)
		}
		for _, name := range slices.Sorted(maps.Keys(released)) {
			today, found := f[name]
			lost := slices.DeleteFunc(released[name], func(fact string) bool { return slices.Contains(today, fact) })
			if !found {
				t.Errorf("%s is gone", name)
			} else if len(lost) > 0 {
				t.Errorf("%s has lost %s, and now has %s", name, lost, today)
			}
		}
	})
}

var (
	helpCommand = regexp.MustCompile(`(?m)^  (\S+) `)
	helpFlag    = regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)( \S+)?  .*?(?:\(default ([^ ]+)\))?$`)
)

func TestCommandsAndFlagsRemain(t *testing.T) {
	seen := facts{}
	for _, name := range []string{"wavecount", "vecadd-repro"} {
		examineCommand(t, seen, build(t, "./cmd/"+name), name)
	}
	seen.compare(t, "commands.txt")
}

// examineCommand reads the help of a command, such as "wavecount stat", and of those below it.
func examineCommand(t *testing.T, seen facts, program, command string) {
	t.Helper()
	help := func(args ...string) outcome {
		return run(t, nil, program, slices.Concat(strings.Fields(command)[1:], args, []string{"--help"})...)
	}
	got := help()
	require.Zero(t, got.code, "%s --help: %s", command, got)
	seen.add(command, "command")
	// The flags of these two commands belong to cobra.
	if strings.HasPrefix(command, "wavecount completion") || command == "wavecount help" {
		return
	}

	for _, m := range helpFlag.FindAllStringSubmatch(string(got.stdout), -1) {
		shorthand, flag, takesValue, initial := m[1], m[2], m[3] != "", m[4]
		name := command + " " + flag
		seen.add(name, append(strings.Fields(shorthand), "default="+initial)...)
		// The help does not give a flag's type, so the values that it accepts stand for that.
		accepts := func(value string) bool { return help(flag+"="+value).code == 0 }
		switch {
		case !takesValue:
			seen.add(name, "switch")
		case accepts("any text"):
			seen.add(name, "accepts=text")
		default:
			values := []string{"2", "2.5", "2%", "2s", "1,2", "auto", "rocm", "cuda", "emu", "intercept", "sampling"}
			for _, value := range values {
				if accepts(value) {
					seen.add(name, "accepts="+value)
				}
			}
		}
	}

	_, commands, _ := strings.Cut(string(got.stdout), "Available Commands:\n")
	commands, _, _ = strings.Cut(commands, "\n\n")
	for _, m := range helpCommand.FindAllStringSubmatch(commands, -1) {
		examineCommand(t, seen, program, command+" "+m[1])
	}
}

// glue matches the symbols that cgo exports so that the library's C and Go can call each other.
var glue = regexp.MustCompile(`cgo|crosscall|^fatalf$|^wavecount[A-Z]`)

func TestEntryPointsRemain(t *testing.T) {
	if testing.Short() {
		t.Skip("links the library")
	}
	library, err := elf.Open(build(t, "./cmd/libwavecount"))
	require.NoError(t, err)
	defer library.Close()
	symbols, err := library.DynamicSymbols()
	require.NoError(t, err)

	seen := facts{}
	for _, symbol := range symbols {
		switch {
		case symbol.Section == elf.SHN_UNDEF || glue.MatchString(symbol.Name):
		case elf.ST_TYPE(symbol.Info) == elf.STT_FUNC:
			seen.add(symbol.Name, "function")
		default:
			seen.add(symbol.Name, "data", fmt.Sprint("bytes=", symbol.Size))
		}
	}
	seen.compare(t, "entry-points.txt")
}

// notProduct matches the files of tests and of the packages that only tests use.
var notProduct = regexp.MustCompile(`_test\.go$|test/|/testenv/`)

// Some names cannot be reached without a vendor's stack or a rare failure, so the test looks for
// them in the product's source, outside its comments.
func TestNamesInTheSourceRemain(t *testing.T) {
	files, err := sourceFiles()
	require.NoError(t, err)
	var source strings.Builder
	comment := regexp.MustCompile(`(?m)(^|\s)//.*`)
	for _, file := range files {
		if slices.Contains([]string{".go", ".c", ".h"}, filepath.Ext(file)) && !notProduct.MatchString(file) {
			source.Write(comment.ReplaceAll(readFile(t, file), nil))
		}
	}
	eachRelease(t, func(t *testing.T, release string) {
		for _, name := range readLines(t, release, "interface/variables.txt") {
			if !strings.Contains(source.String(), `"`+name+`"`) {
				t.Errorf("the environment variable %s is gone", name)
			}
		}
		for _, key := range readLines(t, release, "interface/rare-json-keys.txt") {
			if !regexp.MustCompile(`json:"` + key + `[",]`).MatchString(source.String()) {
				t.Errorf("the JSON key %s is gone", key)
			}
		}
	})
}
