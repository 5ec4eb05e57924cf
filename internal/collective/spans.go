package collective

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
)

// Spans reads a rank's spans. If the process was killed while it wrote the last one, that one is
// left out.
func (r *Rank) Spans() ([]Span, error) {
	file, err := os.Open(r.Path + SpansSuffix)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var spans []Span
	for decoder := json.NewDecoder(bufio.NewReader(file)); ; {
		var s Span
		switch err := decoder.Decode(&s); {
		case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
			return spans, nil
		case err != nil:
			return nil, fmt.Errorf("%s: span %d is damaged: %w", file.Name(), len(spans)+1, err)
		}
		spans = append(spans, s)
	}
}
