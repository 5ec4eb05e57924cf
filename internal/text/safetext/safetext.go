// Package safetext escapes names that come from a measured program, so that they cannot send
// commands to a terminal or run as formulas in a spreadsheet.
package safetext

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Clean returns one line of valid UTF-8 that does nothing to a terminal. Control and invisible
// characters and invalid bytes become Go escapes, such as \n and \xff. Everything else stays, so
// cleaning twice changes nothing more.
func Clean(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, unsafeRune) {
		return text
	}
	var b strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case r == utf8.RuneError && size == 1:
			fmt.Fprintf(&b, `\x%02x`, text[0])
		case unsafeRune(r):
			quoted := strconv.QuoteRuneToASCII(r)
			b.WriteString(quoted[1 : len(quoted)-1])
		default:
			b.WriteRune(r)
		}
		text = text[size:]
	}
	return b.String()
}

func unsafeRune(r rune) bool { return !unicode.IsGraphic(r) }

// Cell is [Clean] for a spreadsheet cell: text that would be taken for a formula gets an apostrophe
// in front. So does text that already begins with one, which lets [FromCell] undo it.
func Cell(text string) string {
	text = Clean(text)
	if needsApostrophe(text) {
		return "'" + text
	}
	return text
}

// FromCell returns the clean text that [Cell] was given.
func FromCell(cell string) string {
	if text, found := strings.CutPrefix(cell, "'"); found && needsApostrophe(text) {
		cell = text
	}
	return Clean(cell)
}

func needsApostrophe(text string) bool {
	text = strings.TrimSpace(text)
	return text != "" && strings.IndexByte("=+-@'", text[0]) >= 0
}
