// Package decode reads text files in whatever encoding an editor, a spreadsheet or a shell's
// redirection has saved them.
package decode

import (
	"bufio"
	"bytes"
	"io"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	utf16 "golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
	"golang.org/x/text/transform"
)

// sampleBytes is how much of a file decides its encoding.
const sampleBytes = 64 << 10

// NewReader returns the text of r as UTF-8 without a byte order mark, and with "\n" for line ends.
func NewReader(r io.Reader) io.Reader {
	in := bufio.NewReaderSize(r, sampleBytes)
	sample, err := in.Peek(sampleBytes)
	var text io.Reader = in
	if err == nil {
		// The sample may end within a character, which must not pass for invalid UTF-8.
		sample = bytes.TrimRightFunc(sample, func(c rune) bool { return c == utf8.RuneError })
	}
	if e := Encoding(sample); e != utf16.UTF8 {
		text = e.NewDecoder().Reader(in)
	}
	return transform.NewReader(text, transform.Chain(utf16.BOMOverride(transform.Nop), new(lineEnds)))
}

// lineEnds turns "\r\n" and a lone "\r" into "\n".
type lineEnds struct{ afterReturn bool }

func (l *lineEnds) Reset() { l.afterReturn = false }

func (l *lineEnds) Transform(dst, src []byte, _ bool) (written, read int, err error) {
	if !l.afterReturn && len(src) <= len(dst) && bytes.IndexByte(src, '\r') < 0 {
		return copy(dst, src), len(src), nil
	}
	for _, c := range src {
		if written == len(dst) {
			return written, read, transform.ErrShortDst
		}
		switch {
		case c == '\r':
			dst[written] = '\n'
			written++
		case c != '\n' || !l.afterReturn:
			dst[written] = c
			written++
		}
		l.afterReturn = c == '\r'
		read++
	}
	return written, read, nil
}

// Encoding decides by the byte order mark or, as YAML does, by the zero bytes of the first
// character, which is ASCII in every file that makes sense.
func Encoding(data []byte) encoding.Encoding {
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
	// Names are ASCII, so a wrong guess here can only garble a comment or a title.
	return charmap.Windows1252
}
