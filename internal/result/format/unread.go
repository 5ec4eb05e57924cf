package format

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/wavecount/wavecount/internal/text/decode"
)

// maxNamed is how many files that are not read get named one by one.
const maxNamed = 5

const recordAgain = "measure again with `wavecount stat --kernels -o DIR`"

// otherFormats lists the files of counters that we do not read. A file is one if its name and the
// beginning of its text both match. The advice goes on from the file's name.
var otherFormats = []struct {
	name, head *regexp.Regexp
	advice     string
}{
	{regexp.MustCompile(`\.db$`), regexp.MustCompile(`^SQLite format 3`),
		"is a database, as ROCm 7's rocprofv3 writes by default; `rocpd convert -i FILE --output-format csv` makes a CSV of it"},
	{regexp.MustCompile(`\.json$`), regexp.MustCompile(`^\s*\{\s*"rocprofiler-sdk-tool"`),
		"is rocprofv3's JSON; run rocprofv3 with --output-format csv"},
	{regexp.MustCompile(`spm_counter_collection.*\.csv$`), nil,
		"has samples over time and no counts of launches; run rocprofv3 with --pmc"},
	{regexp.MustCompile(`\.csv$`), regexp.MustCompile(`(?m)^"?Index"?[,;]"?KernelName\b`),
		"is from the older rocprof; run rocprofv3 with the same counters and --output-format csv"},
	{regexp.MustCompile(`\.csv$`), regexp.MustCompile(`(?m)^"?Dispatch_ID"?[,;].*\bGPU_ID\b`),
		"is from rocprofv2 or rocprof-compute; run rocprofv3 with the same counters and --output-format csv"},
	{regexp.MustCompile(`\.(csv|txt)$`), regexp.MustCompile(`(?m)^"?ID"?[,;]"?Process ID\b.*\bKernel Name\b`),
		"is Nsight Compute's CSV; give the same metrics to -e and " + recordAgain},
	{regexp.MustCompile(`\.(ncu|nsys)-repz?$`), nil, "is a report of NVIDIA's Nsight; " + recordAgain},
	{regexp.MustCompile(`counter_collection.*\.(xlsx?|ods|numbers)$`), nil, "is a workbook; save it as a CSV whose name ends in " + RowsFile},
	{regexp.MustCompile(`(counter_collection.*|rank_\w+\.json|regions\.json)\.(gz|bz2|xz|zst|zip)$`), nil, "is compressed; unpack it"},
}

// mayHoldCounters matches the names of the files whose text is worth a look.
var mayHoldCounters = regexp.MustCompile(`\.(csv|tsv|txt|json|db)$`)

// describeText says what a file of counters is and how to get one that we read. It returns "" for
// any other file.
func describeText(path, head string) string {
	name := strings.ToLower(filepath.Base(path))
	for _, f := range otherFormats {
		if f.name.MatchString(name) && (f.head == nil || f.head.MatchString(head)) {
			return f.advice
		}
	}
	if !strings.Contains(head, "\x00") && strings.Contains(strings.ToLower(head), "counter") {
		if _, _, err := findHeader(head); err == nil {
			return "has rocprofv3's columns, but may be a copy; to have it read, give it a name that ends in " + RowsFile
		}
	}
	if strings.HasPrefix(strings.TrimSpace(head), "{") && strings.Contains(head, `"papi_version"`) && name != RegionsFile {
		return "is a region file under another name; to have it read, call it rank_0.json"
	}
	return ""
}

func describeFile(path string) string {
	var head []byte
	if name := strings.ToLower(filepath.Base(path)); mayHoldCounters.MatchString(name) && name != TraceFile {
		if file, err := os.Open(path); err == nil {
			defer file.Close()
			head, _ = io.ReadAll(io.LimitReader(decode.NewReader(file), 4<<10)) // What was read will do.
		}
	}
	return describeText(path, string(head))
}

// nameUnreadFiles adds a note for each file that has counters and was passed over.
func (l *loader) nameUnreadFiles() {
	found := 0
	for _, relative := range l.unread {
		path := filepath.Join(l.root, relative)
		// rocprofv3 can write several formats of one run, and then the CSV beside them has been read.
		prefix, isResults := strings.CutSuffix(strings.TrimSuffix(path, filepath.Ext(path)), "_results")
		if isResults && (IsFile(prefix+"_"+RowsFile) || IsFile(prefix+"_counter_collection_trace.csv")) {
			continue
		}
		advice := describeFile(path)
		if advice != "" {
			found++
		}
		if advice != "" && found <= maxNamed {
			l.note(fmt.Sprintf("%s is not read: it %s", path, advice))
		}
	}
	if found > maxNamed {
		l.note(fmt.Sprintf("%d more files of counters are not read", found-maxNamed))
	}
}

// otherFiles names what a folder without results has instead, as a part of a sentence.
func (l *loader) otherFiles() string {
	switch more := len(l.unread) - maxNamed; {
	case l.unread == nil:
		return ""
	case more > 0:
		return fmt.Sprintf(", but only %s and %d more", strings.Join(l.unread[:maxNamed], ", "), more)
	default:
		return ", but only " + strings.Join(l.unread, ", ")
	}
}
