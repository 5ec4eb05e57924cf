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

// Load reads the records in a result folder, oldest first. A folder without
// collectives has none.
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
	// A newer file may fit none of our types, and still gives its version.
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
	texts := []*string{&r.Communicator, &r.Name, &r.Host}
	for i := range r.Operations {
		texts = append(texts, &r.Operations[i].Name)
	}
	for i := range r.Problems {
		texts = append(texts, &r.Problems[i])
	}
	if r.Wait != nil {
		texts = append(texts, &r.Wait.Operation)
	}
	for _, text := range texts {
		*text = safetext.Clean(*text)
	}
	return nil
}
