package collective

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/wavecount/wavecount/internal/text/safetext"
)

// maxRanks bounds the size that a record may claim for its communicator.
const maxRanks = 1 << 24

// Load reads the records in a result folder, oldest first. A folder without collectives has none.
func Load(dir string) ([]Rank, error) {
	entries, err := os.ReadDir(filepath.Join(dir, Folder))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var ranks []Rank
	for _, entry := range entries {
		stem, found := strings.CutSuffix(entry.Name(), RecordSuffix)
		if !found || strings.HasPrefix(stem, ".") {
			continue
		}
		r := Rank{Path: filepath.Join(dir, Folder, stem)}
		if err := r.read(); err != nil {
			return nil, fmt.Errorf("%s: %w", safetext.Clean(r.Path+RecordSuffix), err)
		}
		ranks = append(ranks, r)
	}
	slices.SortStableFunc(ranks, func(a, b Rank) int { return cmp.Or(a.Created.Compare(b.Created), a.Rank-b.Rank) })
	return ranks, nil
}

func (r *Rank) read() error {
	data, err := os.ReadFile(r.Path + RecordSuffix)
	if err != nil {
		return errors.Unwrap(err)
	}
	// The version is checked before the error, because a newer format may not fit our types.
	err = json.Unmarshal(data, r)
	switch {
	case r.Version > Version:
		return fmt.Errorf("the format is version %d, and this wavecount reads up to %d; use a newer one", r.Version, Version)
	case err != nil:
		return fmt.Errorf("damaged record: %w", err)
	case r.Version < 1:
		return errors.New("damaged record: it has no version")
	case r.Rank < 0 || r.Rank >= r.Ranks || r.Ranks > maxRanks:
		return fmt.Errorf("damaged record: rank %d of %d", r.Rank, r.Ranks)
	}
	r.Communicator, r.Name, r.Host = safetext.Clean(r.Communicator), safetext.Clean(r.Name), safetext.Clean(r.Host)
	for i, o := range r.Operations {
		r.Operations[i].Name = safetext.Clean(o.Name)
	}
	for i, problem := range r.Problems {
		r.Problems[i] = safetext.Clean(problem)
	}
	if r.Wait != nil {
		r.Wait.Operation = safetext.Clean(r.Wait.Operation)
	}
	return nil
}
