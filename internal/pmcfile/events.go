package pmcfile

import (
	"regexp"
	"strings"
	"unicode"

	"github.com/wavecount/wavecount/internal/limits"
)

var (
	eventName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:=-]*$`)
	// The older rocprof picks an instance with brackets, as in TCC_HIT[3].
	bracketedInstance = regexp.MustCompile(`^(\w+)\[(\d+)\]$`)
)

func isSeparator(c rune) bool {
	return unicode.IsSpace(c) || c == ',' || c == ';' || unicode.Is(unicode.Quotation_Mark, c)
}

// groupBuilder collects the events of one group.
type groupBuilder struct {
	*reader
	Group
	seen map[string]bool
}

func (r *reader) newGroup(line int) *groupBuilder {
	return &groupBuilder{reader: r, Group: Group{Line: line}, seen: map[string]bool{}}
}

// add takes the events in a piece of text, however they are separated.
func (g *groupBuilder) add(line int, text string) error {
	text = strings.TrimFunc(text, isSeparator)
	if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
		text = text[1 : len(text)-1]
	}
	for event := range strings.FieldsFuncSeq(text, isSeparator) {
		if strings.HasSuffix(event, "]") {
			event = bracketedInstance.ReplaceAllString(event, "$1:instance=$2")
		}
		switch {
		case len(event) > limits.NameBytes:
			return g.problem(line, "the event %s is longer than the limit of %d bytes", quote(event), limits.NameBytes)
		case strings.Contains(strings.ToLower(event), "pmc:"):
			return g.problem(line, `%s is among the events; give each "pmc:" a line of its own`, quote(event))
		case !eventName.MatchString(event) || strings.HasSuffix(event, ":"):
			return g.problem(line, "%s is not an event name; write names such as SQ_WAVES or TCC_HIT:instance=0, with spaces or commas between them", quote(event))
		case g.seen[event]:
			g.warn(line, "%s is listed twice, and is counted once", event)
		case len(g.Events) == limits.SetEvents:
			return g.problem(line, "more than the limit of %d events in one group; split the group", limits.SetEvents)
		default:
			g.seen[event] = true
			g.Events = append(g.Events, event)
		}
	}
	return nil
}

func (g *groupBuilder) finish() (Group, error) {
	if len(g.Events) == 0 {
		return Group{}, g.problem(g.Line, "the list of events is empty; name at least one, or remove the list")
	}
	return g.Group, nil
}
