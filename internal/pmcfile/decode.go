package pmcfile

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/wavecount/wavecount/internal/text/decode"
)

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// codeFence matches the fence lines that are often copied with an example from Markdown.
var codeFence = regexp.MustCompile("(?m)^```\\w* *$")

// decode returns the file as UTF-8 with "\n" for line ends, and without the invisible characters
// that editors and web pages leave in text.
func (r *reader) decode(data []byte) (string, error) {
	data, err := decode.Encoding(data).NewDecoder().Bytes(data)
	if err != nil {
		return "", r.problem(0, "the file is not text (%v); save it as UTF-8", err)
	}
	// DOS ends a file with Ctrl-Z.
	text := lineEnds.Replace(strings.TrimRight(string(data), "\x1a"))
	text = strings.Map(func(c rune) rune {
		switch {
		case unicode.Is(unicode.Cf, c): // byte order marks and zero-width characters
			return -1
		case unicode.Is(unicode.Zs, c), c == '\f':
			return ' '
		}
		return c
	}, text)
	if i := strings.IndexFunc(text, func(c rune) bool { return unicode.IsControl(c) && c != '\n' && c != '\t' }); i >= 0 {
		c, _ := utf8.DecodeRuneInString(text[i:])
		return "", r.problem(lineAt(text, i), "control character %U: the file is not plain text; save it as UTF-8", c)
	}
	return codeFence.ReplaceAllString(text, ""), nil
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }
