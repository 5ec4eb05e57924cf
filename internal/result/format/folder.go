package format

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/wavecount/wavecount/internal/collective"
	"github.com/wavecount/wavecount/internal/result"
)

var (
	// passFolder matches the subfolder in which rocprofv3 puts a pass, and captures its number.
	passFolder = regexp.MustCompile(`(?:^|/)(?:pmc|pass)_(\d+)/`)
	// rowsFile matches the names that rocprofv3 and its converter, rocpd, give to a CSV of counters.
	rowsFile = regexp.MustCompile(`(?i)counter_collection(_trace)?\.csv$`)
	// papi6File matches the names of PAPI 6's region files. A process without a rank gets six random
	// letters and digits.
	papi6File = regexp.MustCompile(`^rank_(\d+|[[:alnum:]]{6})$`)
	// earlierPAPIFolder matches the dated folders to which PAPI moves its earlier runs.
	earlierPAPIFolder = regexp.MustCompile(`^` + PAPIFolder + `-\d`)
)

// Load reads every result in a folder and below it: ours, rocprofv3's and PAPI's. If the folder
// was used more than once, it keeps the newest measurement.
func Load(dir string) (*result.Folder, error) {
	if info, err := os.Stat(dir); err != nil {
		return nil, err
	} else if !info.IsDir() {
		return nil, fmt.Errorf("%s is not a folder; name the one that holds the results", dir)
	}
	l := loader{root: dir, origins: map[int]rowsOrigin{}}
	if err := fs.WalkDir(os.DirFS(dir), ".", l.visit); err != nil {
		return nil, err
	}
	l.dropConvertedTwice()
	l.nameUnreadFiles()
	records, err := collective.Load(dir)
	switch {
	case err != nil:
		return nil, err
	case records != nil:
		l.Collectives = collective.NewReport(records)
	case l.Summaries != nil || l.Manifests != nil:
	case l.Notes != nil:
		return nil, fmt.Errorf("%s holds no results: %s", dir, strings.Join(l.Notes, ". "))
	default:
		return nil, fmt.Errorf("%s holds no results: no %s, *%s or rank_*.json%s; `wavecount stat -o DIR` writes some",
			dir, RegionsFile, RowsFile, l.otherFiles())
	}
	keepNewest(&l.Folder)
	return &l.Folder, nil
}

// LoadJob is [Load] for the files that one manifest refers to. It opens no others, because the
// other ranks of a parallel job may be writing theirs to the same folder. Even after an error it
// returns what it could read.
func LoadJob(dir string, m *result.Manifest) (*result.Folder, error) {
	folder := &result.Folder{Manifests: []result.Manifest{*m}, OneRank: m.Rank != nil}
	wanted := map[string]bool{}
	for _, e := range m.Executions {
		wanted[e.ID] = true
		for _, p := range e.Processes {
			wanted[p.ID] = true
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if id := name[strings.LastIndexByte(name, '_')+1:]; wanted[id] && processFolder.MatchString(name) {
			// A summary that cannot be read shows in the report as missing.
			if s, err := ReadSummary(filepath.Join(dir, name, RegionsFile)); err == nil {
				folder.Summaries = append(folder.Summaries, s)
			}
		}
	}
	if err != nil || !m.Collectives {
		return folder, err
	}
	records, err := collective.Load(dir)
	if found := collective.JobReport(records, m.Job); len(found.Communicators) > 0 {
		folder.Collectives = found
	}
	return folder, err
}

// loader gathers the results below a root folder.
type loader struct {
	root string
	result.Folder
	// origins holds what identifies the process of each summary that was read from a CSV, by the
	// summary's index.
	origins map[int]rowsOrigin
	// unread lists the files that are none of the results that we read, relative to the root.
	unread []string
}

func (l *loader) note(text string) { l.Notes = append(l.Notes, text) }

// noteUnfinished is for a folder that has a recording's hidden files. A checkpoint of stat's says
// so itself, and then there is nothing to add.
func (l *loader) noteUnfinished(dir string) {
	if s, err := ReadSummary(filepath.Join(dir, RegionsFile)); err != nil || s.ID == "" || s.Error == "" {
		l.note(dir + " has unfinished files, of a process that is still running or was killed")
	}
}

// visit is the [fs.WalkDirFunc] that reads each file according to its name.
func (l *loader) visit(relative string, entry fs.DirEntry, err error) error {
	if err != nil {
		return fmt.Errorf("in %s: %w", l.root, err)
	}
	path, name := filepath.Join(l.root, relative), entry.Name()
	hidden := name[0] == '.' && relative != "."
	switch {
	case entry.IsDir() && (hidden || relative != "." && earlierPAPIFolder.MatchString(name)):
		return fs.SkipDir
	case entry.IsDir():
		if unfinished, _ := fs.Glob(os.DirFS(path), "."+RowsFile+".*"); unfinished != nil {
			l.noteUnfinished(path)
		}
	case hidden:
	case !IsFile(path):
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			l.note(path + " is a link to a folder, and is not followed")
		}
	case manifestFile.MatchString(name):
		m, err := readManifest(path)
		m.Origin = filepath.Dir(relative)
		l.Manifests = append(l.Manifests, m)
		return err
	case name == RegionsFile || RankFile.MatchString(name) || papi6File.MatchString(name):
		return l.addSummary(path, relative)
	case name == RowsFile && IsFile(filepath.Join(filepath.Dir(path), RegionsFile)):
		// These rows are read along with their summary.
	case rowsFile.MatchString(name) && !strings.Contains(name, "spm_counter_collection"):
		return l.addRows(path, relative)
	default:
		l.unread = append(l.unread, relative)
	}
	return nil
}

// addRows reads a CSV that has no summary beside it. Each process in it counts as a rank.
func (l *loader) addRows(path, relative string) error {
	processes, err := readRows(path, nil)
	for i, p := range processes {
		s := p.Summary
		s.Path, s.Origin, s.Run, s.Pass = path, relative, 1, 1
		if len(processes) > 1 {
			s.Origin += fmt.Sprintf(" (process %d)", s.PID)
			if i > 0 && processes[i-1].PID == s.PID { // Processes of different nodes may share a number.
				s.Origin += fmt.Sprintf(" (%d)", i+1)
			}
		}
		if match := passFolder.FindStringSubmatch(relative); match != nil {
			s.Pass, _ = strconv.Atoi(match[1]) // A number that is too large becomes the largest int.
		}
		l.origins[len(l.Summaries)] = p.origin
		l.Summaries = append(l.Summaries, s)
	}
	return err
}

// dropConvertedTwice leaves out a process of the converter's CSV if rocprofv3's own has it too,
// as when rocprofv3 wrote both a CSV and a database, and the database was then converted.
func (l *loader) dropConvertedTwice() {
	seen := map[firstLaunch]string{}
	for i, origin := range l.origins {
		if !origin.converted {
			seen[origin.firstLaunch] = l.Summaries[i].Path
		}
	}
	kept := l.Summaries[:0]
	for i, s := range l.Summaries {
		origin := l.origins[i]
		if other := seen[origin.firstLaunch]; other != "" && origin.converted && origin.start != 0 {
			l.note(fmt.Sprintf("process %d is in both %s and %s, and is counted once", s.PID, other, s.Path))
			continue
		}
		kept = append(kept, s)
	}
	l.Summaries = kept
}

// addSummary reads a region file, ours or PAPI's.
func (l *loader) addSummary(path, relative string) error {
	s, err := ReadSummary(path)
	if err != nil {
		return err
	}
	s.Origin = filepath.Dir(relative)
	for processFolder.MatchString(filepath.Base(s.Origin)) {
		s.Origin = filepath.Dir(s.Origin)
	}
	rows := filepath.Join(filepath.Dir(path), RowsFile)
	if name := filepath.Base(path); name != RegionsFile {
		rank, err := strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(name, "rank_"), ".json"))
		if err == nil && s.Version == 0 {
			s.Rank = &rank
		}
	} else if info, missing := os.Stat(rows); missing == nil && info.Mode().IsRegular() && info.Size() != s.RowBytes {
		// The summary has the kernels' totals, so the rows are read only if someone saved them again.
		err = l.rereadRows(rows, &s)
	}
	l.Summaries = append(l.Summaries, s)
	return err
}
