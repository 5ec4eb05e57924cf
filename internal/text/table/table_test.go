package table_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/wavecount/wavecount/internal/text/table"
)

func TestColumnsAreAlignedByRunes(t *testing.T) {
	tab := table.New("  ", table.Left("name"), table.Right("n"), table.Left("note"))
	tab.Row("█▏", "1,000", "a long note")
	tab.Row("longer", "µ", "")
	assert.Equal(t, ""+
		"  name        n  note\n"+
		"  █▏      1,000  a long note\n"+
		"  longer      µ\n", tab.String())
}

func TestAnEmptyColumnOrLineOfHeadingsTakesNoRoom(t *testing.T) {
	tab := table.New("", table.Right("", "", "", ""))
	assert.Empty(t, tab.String())
	tab.Row("", "1", "", "a")
	tab.Row("", "22", "", "b")
	assert.Equal(t, " 1  a\n22  b\n", tab.String())
}

func TestRowsMayDifferInLength(t *testing.T) {
	tab := table.New("", table.Right("a", "b"))
	tab.Row("10")
	tab.Row("1", "2", "x", "y")
	tab.Row("1", "2", "xxx", "y")
	assert.Equal(t, " a  b\n10\n 1  2  x    y\n 1  2  xxx  y\n", tab.String())
}
