//go:build linux && amd64

package compat

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestStoredFilesReadTheSame(t *testing.T) {
	wavecount := build(t, "./cmd/wavecount")
	eachRelease(t, func(t *testing.T, release string) {
		// The commands work on a copy, so that a faulty one cannot change the fixtures.
		stored := t.TempDir()
		require.NoError(t, os.CopyFS(stored, os.DirFS(filepath.Join(release, "stored"))))
		t.Chdir(stored)

		for _, line := range readLines(t, release, "printed/commands.txt") {
			fields := strings.Fields(line)
			name, code, args := fields[0], fields[1], fields[2:]
			t.Run(name, func(t *testing.T) {
				got := run(t, nil, wavecount, args...)
				require.Equal(t, code, strconv.Itoa(got.code), "wavecount %s: %s", args, got)
				want := readFile(t, release, "printed", name+".json")
				if len(want) == 0 {
					assert.Empty(t, got.stdout, "the release refused this command")
					return
				}
				compareOutputs(t, decode(t, want), decode(t, got.stdout))
			})
		}

		t.Run("trace-collectives", func(t *testing.T) {
			got := run(t, nil, wavecount, "report", "--trace", "trace.json", "collectives")
			require.Zero(t, got.code, "%s", got)
			want := decode(t, readFile(t, release, "printed/trace-collectives.json"))
			// The first event has the process number of the report command itself.
			delete(want["traceEvents"].([]any)[0].(object), "pid")
			assert.Empty(t, differences("", want, decode(t, readFile(t, stored, "trace.json"))))
		})
	})
}

func TestFixturesNameNoPathOfTheMachineThatWroteThem(t *testing.T) {
	require.NoError(t, filepath.WalkDir("testdata", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data := readFile(t, path)
		if unzipped, err := gzip.NewReader(bytes.NewReader(data)); err == nil {
			data, err = io.ReadAll(unzipped)
			require.NoError(t, err, path)
		}
		assert.Empty(t, string(localPath.Find(data)), path)
		return nil
	}))
}

var localPath = regexp.MustCompile(`/(home|root|tmp|work)/\S*`)

// object is a JSON object. Its numbers are json.Number, since a float64 would round large counts.
type object = map[string]any

func decode(t *testing.T, text []byte) (value object) {
	t.Helper()
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	require.NoError(t, decoder.Decode(&value), "%s", text)
	return value
}

// compareOutputs requires today's output to hold all that the release's did.
func compareOutputs(t *testing.T, want, got object) {
	t.Helper()

	// Notes are sentences for people, so they may be reworded. In a diff of folders, failed_run
	// repeats the first note.
	wantNotes, _ := want["notes"].([]any)
	gotNotes, _ := got["notes"].([]any)
	assert.Len(t, gotNotes, len(wantNotes), "the release's notes were %q", wantNotes)
	delete(want, "notes")
	if want["failed_run"] != nil && want["totals"] != nil {
		assert.NotEmpty(t, got["failed_run"], "failed_run")
		delete(want, "failed_run")
	}

	// Release 2cf5c8a counted a process once more for each repeat and pass. That was a wrong
	// result, so this one figure may differ where a folder has repeats or passes.
	one := json.Number("1")
	repeated := want["processes"] != nil && (want["runs"] != one || want["passes"] != one)
	if repeated && strings.Contains(t.Name(), "/2cf5c8a/") {
		assert.IsType(t, one, got["processes"], "processes")
		delete(want, "processes")
	}

	for _, difference := range differences("", want, got) {
		t.Error(difference)
	}
}

// differences lists where got lacks or changes a part of want. Objects may have gained keys.
func differences(path string, want, got any) (found []string) {
	switch want := want.(type) {
	case object:
		got, ok := got.(object)
		if !ok {
			return []string{path + " is no longer an object"}
		}
		for _, key := range slices.Sorted(maps.Keys(want)) {
			if value, ok := got[key]; ok {
				found = append(found, differences(path+"."+key, want[key], value)...)
			} else {
				found = append(found, path+"."+key+" is missing")
			}
		}
		// An exact figure has no such key, so gaining it is a change of meaning.
		if want["estimated"] == nil && got["estimated"] == true {
			found = append(found, path+" was exact, and is now estimated")
		}
		return found
	case []any:
		got, ok := got.([]any)
		if !ok || len(got) != len(want) {
			return []string{fmt.Sprintf("%s was a list of %d, and is now %.300v", path, len(want), fmt.Sprint(got))}
		}
		for i := range want {
			found = append(found, differences(fmt.Sprintf("%s[%d]", path, i), want[i], got[i])...)
		}
		return found
	case json.Number:
		if got, ok := got.(json.Number); ok && sameNumber(want, got) {
			return nil
		}
	default:
		if want == got {
			return nil
		}
	}
	return []string{fmt.Sprintf("%s was %v, and is now %v (%[3]T)", path, want, got)}
}

// sameNumber compares whole numbers digit by digit. Fractions may differ in their last bits,
// which depend on the order of the additions.
func sameNumber(want, got json.Number) bool {
	if !strings.ContainsAny(want.String(), ".e") {
		return want == got
	}
	a, errA := want.Float64()
	b, errB := got.Float64()
	return errA == nil && errB == nil && math.Abs(a-b) <= 1e-15*math.Abs(a)
}
