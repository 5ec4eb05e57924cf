package pmcfile

import (
	"bytes"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	utf16 "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

var lineEnds = strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\u0085", "\n", "\u2028", "\n", "\u2029", "\n")

// codeFence matches the fence lines that are often copied with an example from Markdown.
var codeFence = regexp.MustCompile("(?m)^```\\w* *$")

// decode returns the file as UTF-8 with "\n" for line ends, and without the invisible characters
// that editors and web pages leave in text.
func (r *reader) decode(data []byte) (string, error) {
	data, err := guessEncoding(data).NewDecoder().Bytes(data)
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

// guessEncoding decides by the byte order mark or, as YAML does, by the zero bytes of the first
// character, which is ASCII in every file that makes sense.
func guessEncoding(data []byte) encoding.Encoding {
	has := func(offset int, prefix string) bool {
		return len(data) > offset && bytes.HasPrefix(data[offset:], []byte(prefix))
	}
	switch {
	case has(0, "\x00\x00"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case has(0, "\xff\xfe\x00\x00"), has(1, "\x00\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case has(0, "\xfe\xff"), has(0, "\x00"):
		return utf16.UTF16(utf16.BigEndian, utf16.IgnoreBOM)
	case has(0, "\xff\xfe"), has(1, "\x00"):
		return utf16.UTF16(utf16.LittleEndian, utf16.IgnoreBOM)
	case has(0, "\xef\xbb\xbf"), utf8.Valid(data):
		return utf16.UTF8
	}
	// Names are ASCII, so a wrong guess here can only garble a comment.
	return charmap.Windows1252
}

func lineAt(text string, offset int) int { return 1 + strings.Count(text[:offset], "\n") }
