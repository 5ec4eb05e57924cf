package pmcfile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/wavecount/wavecount/internal/limits"
)

// This file turns YAML and JSON into one kind of tree: YAML nodes without aliases.

// maxExpandedBytes bounds a file with its aliases written out. No file without aliases reaches it.
const maxExpandedBytes = 2 * limits.FileBytes

var yamlError = regexp.MustCompile(`(?s)^yaml: (?:line (\d+): )?(.*)$`)

func (r *reader) readYAML(text string) error {
	var root *yaml.Node
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		err := decoder.Decode(&document)
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			// Within a list in brackets, TCC_HIT[3] is not valid YAML, but its meaning is plain.
			if respelled := withoutBracketedInstances(text); respelled != text {
				return r.readYAML(respelled)
			}
			return r.yamlProblem(text, err)
		}
		if len(document.Content) == 0 || isNull(document.Content[0]) {
			continue
		}
		if root != nil {
			return r.problem(document.Line, `a second YAML document begins here; put all jobs under one "jobs:"`)
		}
		root = document.Content[0]
	}
	if root == nil {
		return r.problem(0, `the file has only comments; %s`, wantJobs)
	}
	budget := maxExpandedBytes
	if err := r.expand(root, 1, &budget); err != nil {
		return err
	}
	return r.readJobs(root)
}

var tabIndent = regexp.MustCompile(`(?m)^[ -]*\t[ \t]*[^\s#]`)

func (r *reader) yamlProblem(text string, err error) Problem {
	line, cause := 0, err.Error()
	if m := yamlError.FindStringSubmatch(cause); m != nil {
		line, _ = strconv.Atoi(m[1])
		line, cause = max(line, 1), m[2] // the parser leaves out "line 1"
	}
	if strings.Contains(cause, "exceeded max depth") {
		return r.tooDeep(line)
	}
	// The parser names no line for a pattern such as *_kernel, which it takes for an alias.
	if anchor, ok := strings.CutPrefix(cause, "unknown anchor '"); ok {
		anchor, _, _ = strings.Cut(anchor, "'")
		line = lineAt(text, max(0, strings.Index(text, "*"+anchor)))
	}
	if at := tabIndent.FindStringIndex(text); at != nil && (strings.Contains(cause, "tab") || strings.Contains(cause, "cannot start any token")) {
		return r.problem(lineAt(text, at[0]), "YAML does not allow tabs for indentation; use spaces")
	}
	return r.problem(line, "not valid YAML: %.200s; check the indentation near here, and put patterns in single quotes", cause)
}

func (r *reader) tooDeep(line int) Problem {
	return r.problem(line, "nested more than the limit of %d deep", limits.Nesting)
}

// expand replaces each alias by its target. It subtracts a node's size from the budget each time
// that the node is used, so that aliases cannot make a small file stand for a huge one.
func (r *reader) expand(n *yaml.Node, depth int, budget *int) error {
	*budget -= 1 + len(n.Value)
	if *budget < 0 {
		return r.problem(n.Line, "with its aliases written out, the file is larger than the limit of %d MiB", maxExpandedBytes>>20)
	}
	if n.Kind != yaml.ScalarNode && depth > limits.Nesting {
		return r.tooDeep(n.Line) // this also ends the recursion of an alias that refers to itself
	}
	for i, child := range n.Content {
		if child.Kind == yaml.AliasNode {
			n.Content[i] = child.Alias
		}
		if err := r.expand(n.Content[i], depth+1, budget); err != nil {
			return err
		}
	}
	return nil
}

func isNull(n *yaml.Node) bool { return n.Kind == yaml.ScalarNode && n.ShortTag() == "!!null" }

// readJSON does not go through the YAML parser, which refuses some JSON, such as the escape "\/",
// and accepts much that is not.
func (r *reader) readJSON(text string) error {
	if err := json.Unmarshal([]byte(text), new(json.RawMessage)); err != nil {
		return r.jsonProblem(text, err)
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.UseNumber()
	open := []*yaml.Node{{}}
	line, counted := 1, 0
	for {
		token, err := decoder.Token()
		if errors.Is(err, io.EOF) {
			return r.readJobs(open[0].Content[0])
		}
		if err != nil {
			return r.jsonProblem(text, err)
		}
		offset := int(decoder.InputOffset())
		line, counted = line+strings.Count(text[counted:offset], "\n"), offset

		n := &yaml.Node{Line: line}
		switch token {
		case json.Delim('}'), json.Delim(']'):
			open = open[:len(open)-1]
			continue
		case json.Delim('{'):
			n.Kind = yaml.MappingNode
		case json.Delim('['):
			n.Kind = yaml.SequenceNode
		case nil:
			n.Kind, n.Tag = yaml.ScalarNode, "!!null"
		default:
			n.Kind, n.Tag, n.Value = yaml.ScalarNode, "!!str", fmt.Sprint(token)
		}
		parent := open[len(open)-1]
		parent.Content = append(parent.Content, n)
		if n.Kind != yaml.ScalarNode {
			if len(open) > limits.Nesting {
				return r.tooDeep(line)
			}
			open = append(open, n)
		}
	}
}

func (r *reader) jsonProblem(text string, err error) Problem {
	bad, ok := errors.AsType[*json.SyntaxError](err)
	if !ok {
		return r.problem(0, "not valid JSON: %v", err)
	}
	at := min(max(int(bad.Offset)-1, 0), len(text)-1)
	line, cause := lineAt(text, at), bad.Error()
	before := strings.TrimSpace(text[:at])
	switch c := text[at]; {
	case strings.Contains(cause, "exceeded max depth"):
		return r.tooDeep(line)
	case strings.Contains(cause, "unexpected end"):
		cause = "the file ends early; close each quote, bracket and brace"
	case strings.Contains(cause, "string escape"):
		cause = "a lone backslash in a string; write it twice"
	case strings.Contains(cause, "in string literal"):
		cause = "a string holds a line break or a tab; close its quote"
	case strings.Contains(cause, "after top-level value"):
		cause = `text follows the last brace; put all jobs in one "jobs" list`
	case c == '/' || c == '#':
		cause = "JSON has no comments; remove this one, or use YAML"
	case (c == ']' || c == '}') && strings.HasSuffix(before, ","):
		line, cause = lineAt(text, len(strings.TrimRight(text[:at], " \t\n"))), "a comma follows the last item; remove it"
	case c == '\'' || c >= 0x80:
		cause = `strings need straight double quotes (")`
	}
	return r.problem(line, "not valid JSON: %s", cause)
}
