package pmcfile

import "strings"

// readText makes a job of each "pmc:" line.
func (r *reader) readText(text string) error {
	number := 0
	for line := range strings.Lines(text) {
		number++
		line, _, _ = strings.Cut(line, "#")
		if line = strings.TrimFunc(line, isSeparator); line == "" {
			continue
		}
		key, events, found := strings.Cut(line, ":")
		key = strings.ToLower(strings.TrimSpace(key))
		if !found || key != "pmc" {
			r.warn(number, "%s is ignored: %s", quote(line), whyIgnored(key))
			continue
		}
		builder := r.newGroup(number)
		if err := builder.add(number, events); err != nil {
			return err
		}
		group, err := builder.finish()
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

// whyIgnored points those who come from the older rocprof to what replaces its keys.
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
