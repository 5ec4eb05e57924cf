// Package format writes and reads the files of a result folder: a pprof profile, a Perfetto
// trace, rocprofv3's CSV, PAPI's region JSON with our summary in it, and the manifest of
// `wavecount stat`. It also reads the files that rocprofv3 and PAPI write themselves.
package format

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/wavecount/wavecount/internal/result"
)

// The files that each recording writes.
const (
	ProfileFile = "counters.pb.gz"
	TraceFile   = "trace.json"
	RowsFile    = "counter_collection.csv"
	RegionsFile = "regions.json"
)

// Files lists them in the order in which they are put in place. The summary comes last, so a
// reader that finds it knows that the rest is there.
var Files = [...]string{ProfileFile, TraceFile, RowsFile, RegionsFile}

// PAPIFolder is where PAPI puts its region files.
const PAPIFolder = "papi_hl_output"

// RankFile matches the name of one of PAPI's region files, and captures its rank.
var RankFile = regexp.MustCompile(`^rank_(\d+)\.json$`)

var (
	// processFolder matches the subfolders that MakeFolder makes.
	processFolder = regexp.MustCompile(`^(rank_\d+|(rank_\d+_)?pid_\d+_\w+)$`)
	// manifestFile matches what manifestPath returns.
	manifestFile = regexp.MustCompile(`^stat_manifest(_\w+)?\.json$`)
)

// manifestPath returns where a job's manifest goes. Without a job, it is the manifest of the
// files that lie directly in dir, and is replaced along with them.
func manifestPath(dir, job string) string {
	return filepath.Join(dir, strings.TrimSuffix("stat_manifest_"+job, "_")+".json")
}

// ownFolder returns a name for a subfolder that no other recording has. A process number alone
// would not do, since it repeats across runs, nodes and containers.
func ownFolder(s *result.Summary) string {
	return fmt.Sprintf("pid_%d_%s", s.PID, cmp.Or(s.ID, s.Job))
}

// MakeFolder makes the folder in dir for the files of a summary, and returns its absolute path.
// A rank gets a subfolder, and so does a summary with an ID.
func MakeFolder(dir string, s *result.Summary) (string, error) {
	if dir == "" {
		return "", errors.New("the result folder has no name")
	}
	var parts []string
	if s.Rank != nil {
		parts = append(parts, fmt.Sprintf("rank_%06d", *s.Rank))
	}
	if s.ID != "" {
		parts = append(parts, ownFolder(s))
	}
	// The program may change its working directory before the files are written.
	dir, err := filepath.Abs(filepath.Join(dir, strings.Join(parts, "_")))
	if err == nil {
		err = os.MkdirAll(dir, 0o777)
	}
	if err != nil {
		return "", fmt.Errorf("making the result folder: %w", err)
	}
	return dir, nil
}

// IsFile reports whether a path leads to a regular file.
func IsFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
