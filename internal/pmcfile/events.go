package pmcfile

import (
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v3"

	"github.com/wavecount/wavecount/internal/limits"
)

var (
	eventName = regexp.MustCompile(`^[A-Za-z0-9_][A-Za-z0-9_.:=-]*$`)
	// The tool before rocprofv3 picks one of a counter's hardware instances with brackets, as in
	// TCC_HIT[3].
	bracketedInstance = regexp.MustCompile(`(\w)\[(\d+)\]`)
)

func isSeparator(c rune) bool {
	return unicode.IsSpace(c) || c == ',' || c == ';' || unicode.Is(unicode.Quotation_Mark, c)
}

// group makes one group, which begins at the given line, of the events in some scalar nodes. A node
// may hold several events, however they are separated.
func (r *reader) group(line int, nodes ...*yaml.Node) (Group, error) {
	g, seen := Group{Line: line}, map[string]bool{}
	for _, n := range nodes {
		if n.Kind != yaml.ScalarNode {
			return Group{}, r.problem(n.Line, `expected an event name; check the indentation, and write no space after the ":" of a qualifier`)
		}
		text := strings.TrimFunc(n.Value, isSeparator)
		if strings.HasPrefix(text, "[") && strings.HasSuffix(text, "]") {
			text = text[1 : len(text)-1]
		}
		for event := range strings.FieldsFuncSeq(text, isSeparator) {
			if strings.Count(event, "[") == 1 {
				event = bracketedInstance.ReplaceAllString(event, "$1:instance=$2")
			}
			switch {
			case len(event) > limits.NameBytes:
				return Group{}, r.problem(n.Line, "the event %s is longer than the limit of %d bytes", quote(event), limits.NameBytes)
			case strings.Contains(strings.ToLower(event), "pmc:"):
				return Group{}, r.problem(n.Line, `%s is among the events; give each "pmc:" a line of its own`, quote(event))
			case !eventName.MatchString(event) || strings.HasSuffix(event, ":"):
				return Group{}, r.problem(n.Line, "%s is not an event name; write names such as SQ_WAVES or TCC_HIT:instance=0, with spaces or commas between them", quote(event))
			case seen[event]:
				r.warn(n.Line, "%s is listed twice, and is counted once", event)
			case len(g.Events) == limits.SetEvents:
				return Group{}, r.problem(n.Line, "more than the limit of %d events in one group; split the group", limits.SetEvents)
			default:
				seen[event] = true
				g.Events = append(g.Events, event)
			}
		}
	}
	if len(g.Events) == 0 {
		return Group{}, r.problem(line, "the list of events is empty; name at least one, or remove the list")
	}
	return g, nil
}

// withoutBracketedInstances respells the instances in a YAML file, except on the lines of patterns.
func withoutBracketedInstances(text string) string {
	var respelled strings.Builder
	for line := range strings.Lines(text) {
		if !strings.Contains(strings.ToLower(line), "regex") && !strings.Contains(line, "][") {
			line = bracketedInstance.ReplaceAllString(line, "$1:instance=$2")
		}
		respelled.WriteString(line)
	}
	return respelled.String()
}
