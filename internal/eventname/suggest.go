package eventname

import (
	"cmp"
	"iter"
	"slices"
	"strings"
)

const suggestions = 3

// Match returns the candidates that a name stands for. That is the name itself if it is among them,
// and otherwise all that differ from it only in letter case. Some of AMD's counters, such as
// LDSBankConflict and LdsBankConflict, differ in nothing else, so there may be several.
func Match(name string, candidates iter.Seq[string]) (matches []string) {
	for candidate := range candidates {
		if candidate == name {
			return []string{name}
		}
		if strings.EqualFold(candidate, name) && !slices.Contains(matches, candidate) {
			matches = append(matches, candidate)
		}
	}
	slices.Sort(matches)
	return matches
}

// Suggest returns the few candidates that a mistyped name most likely meant. It ignores letter
// case, and a suffix such as ".sum" on the name or a candidate. A candidate in NVIDIA's style,
// which has "__" in it, is returned with the name's own suffix.
func Suggest(name string, candidates iter.Seq[string]) []string {
	type match struct {
		name     string
		distance int
	}
	stem, suffix, dotted := strings.Cut(name, ".")
	stem = strings.ToLower(stem)
	limit := min(1+len(stem)/5, 4)

	var matches []match
	for candidate := range candidates {
		otherStem, _, _ := strings.Cut(candidate, ".")
		other := strings.ToLower(otherStem)
		distance := limit + 1
		if gap := len(other) - len(stem); -limit <= gap && gap <= limit {
			distance = editDistance(stem, other)
		}
		if distance > limit {
			if len(stem) < 4 || !strings.Contains(other, stem) {
				continue
			}
			distance = limit + len(other) - len(stem) // a candidate that merely contains the name ranks below any typo
		}
		if dotted && strings.Contains(otherStem, "__") && otherStem+"."+suffix != name {
			candidate = otherStem + "." + suffix
		}
		if candidate != name {
			matches = append(matches, match{candidate, distance})
		}
	}
	slices.SortFunc(matches, func(a, b match) int {
		return cmp.Or(cmp.Compare(a.distance, b.distance), cmp.Compare(a.name, b.name))
	})
	matches = slices.Compact(matches)

	names := make([]string, min(len(matches), suggestions))
	for i := range names {
		names[i] = matches[i].name
	}
	return names
}

// editDistance counts the insertions, deletions, changes and swaps of neighbours that turn a into
// b.
func editDistance(a, b string) int {
	older, old, row := make([]int, len(b)+1), make([]int, len(b)+1), make([]int, len(b)+1)
	for j := range row {
		row[j] = j
	}
	for i := 1; i <= len(a); i++ {
		older, old, row = old, row, older
		row[0] = i
		for j := 1; j <= len(b); j++ {
			change := old[j-1]
			if a[i-1] != b[j-1] {
				change++
			}
			row[j] = min(change, old[j]+1, row[j-1]+1)
			if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
	}
	return row[len(b)]
}
