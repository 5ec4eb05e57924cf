package pmcfile

import (
	"strings"

	"go.yaml.in/yaml/v3"
)

// readText makes a job of each "pmc:" line.
func (r *reader) readText(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		line = strings.TrimFunc(line, isSeparator)
		if line == "" {
			continue
		}
		key, events, found := strings.Cut(line, ":")
		key = strings.ToLower(strings.TrimSpace(key))
		if !found || key != "pmc" {
			r.warn(number, "%s is ignored: %s", quote(line), whyIgnored(key))
			continue
		}
		group, err := r.group(number, &yaml.Node{Kind: yaml.ScalarNode, Line: number, Value: events})
		if err != nil {
			return err
		}
		r.file.Jobs = append(r.file.Jobs, Job{Groups: []Group{group}})
	}
	if len(r.file.Jobs) > 0 {
		return nil
	}
	first := 0
	if len(r.file.Warnings) > 0 {
		first = r.file.Warnings[0].Line
	}
	return r.problem(first, `no line begins with "pmc:"; write a line such as "pmc: SQ_WAVES GRBM_COUNT"`)
}

// whyIgnored explains a line that has no effect. For a key that only the tool before rocprofv3
// knew, it says what to write instead.
func whyIgnored(key string) string {
	switch key {
	case "gpu":
		return "choose a GPU with :device=N after each event"
	case "kernel":
		return "choose kernels with " + keyInclude + " in a YAML or JSON file"
	case "range":
		return "choose launches with " + keyIterations + " in a YAML or JSON file"
	}
	return `only lines that begin with "pmc:" count, and a comment begins with "#"`
}
