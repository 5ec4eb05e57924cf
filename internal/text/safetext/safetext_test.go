package safetext

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
)

func TestClean(t *testing.T) {
	for text, want := range map[string]string{
		`gemm<float, 2>("a\b")`: `gemm<float, 2>("a\b")`,
		"größe 行列 \ufffd":       "größe 行列 \ufffd",
		"a\r\nb\tc\x00\x7f":     `a\r\nb\tc\x00\x7f`,
		"\x1b[2J\u009b":         `\x1b[2J\u009b`,
		"\xff\xe2\x82":          `\xff\xe2\x82`,
		"\u202eevil\u2028":      `\u202eevil\u2028`,
	} {
		assert.Equal(t, want, Clean(text))
	}
}

func TestCell(t *testing.T) {
	for text, want := range map[string]string{
		"=1+1": "'=1+1", "+a": "'+a", "-a": "'-a", "@a": "'@a", "'a": "''a", "\t=a": `\t=a`, "a=b": "a=b", "": "",
	} {
		assert.Equal(t, want, Cell(text))
	}
	assert.Equal(t, "' =a", Cell(" =a"))
}

func FuzzAnyTextIsHarmless(f *testing.F) {
	f.Add("'=\xff\x1b\n")
	f.Fuzz(func(t *testing.T, text string) {
		clean := Clean(text)
		assert.True(t, utf8.ValidString(clean))
		assert.False(t, strings.ContainsFunc(clean, unicode.IsControl))
		assert.Equal(t, clean, Clean(clean))
		assert.Equal(t, clean, FromCell(Cell(text)))
	})
}
