package pmcfile

import (
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	keyEvents     = "pmc"
	keyGroups     = "pmc_groups"
	keyInterval   = "pmc_group_interval"
	keyInclude    = "kernel_include_regex"
	keyExclude    = "kernel_exclude_regex"
	keyIterations = "kernel_iteration_range"

	wantJobs = `a YAML or JSON input file holds a list "jobs", each with a list "pmc" of events`
)

// entry is one key of a mapping.
type entry struct {
	key     string // in lower case, with underscores
	written string
	line    int
	value   *yaml.Node
}

var keySeparators = strings.NewReplacer("-", "_", " ", "_")

// entries lists a mapping's own keys, and then those that YAML's "<<" key merges in from other
// mappings.
func (r *reader) entries(mapping *yaml.Node) ([]entry, error) {
	var list []entry
	var merged []*yaml.Node
	lines := map[string]int{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, value := pair[0], pair[1]
		if key.ShortTag() == "!!merge" {
			merged = append(merged, items(value)...)
			continue
		}
		e := entry{keySeparators.Replace(strings.ToLower(strings.TrimSpace(key.Value))), key.Value, key.Line, value}
		if line, twice := lines[e.key]; twice {
			return nil, r.problem(e.line, "%s was already given on line %d; keep one of the two", quote(e.written), line)
		}
		lines[e.key], list = e.line, append(list, e)
	}
	for _, other := range merged {
		if other.Kind != yaml.MappingNode {
			return nil, r.problem(other.Line, `"<<" can merge only keys with their values`)
		}
		inherited, err := r.entries(other)
		if err != nil {
			return nil, err
		}
		for _, e := range inherited {
			if _, given := lines[e.key]; !given {
				lines[e.key], list = e.line, append(list, e)
			}
		}
	}
	return list, nil
}

// items returns a list's items, without the nulls. A single value counts as a list of one.
func items(n *yaml.Node) []*yaml.Node {
	if n.Kind != yaml.SequenceNode {
		n = &yaml.Node{Content: []*yaml.Node{n}}
	}
	return slices.DeleteFunc(slices.Clone(n.Content), isNull)
}

func (r *reader) readJobs(root *yaml.Node) error {
	noJobs := r.problem(root.Line, `there is no "jobs"; %s`, wantJobs)
	if root.Kind != yaml.MappingNode {
		return noJobs
	}
	top, err := r.entries(root)
	if err != nil {
		return err
	}
	line := 0
	for _, e := range top {
		if e.key != "jobs" {
			r.warn(e.line, `%s is ignored: it is outside "jobs"`, quote(e.written))
			continue
		}
		line = e.line
		for _, job := range items(e.value) {
			if err := r.readJob(job); err != nil {
				return err
			}
		}
	}
	switch {
	case line == 0:
		return noJobs
	case len(r.file.Jobs) == 0:
		return r.problem(line, "no job names an event; %s", wantJobs)
	}
	return nil
}

func (r *reader) readJob(n *yaml.Node) error {
	if n.Kind != yaml.MappingNode {
		return r.problem(n.Line, `a job must have keys and values, as in "pmc: [SQ_WAVES]"`)
	}
	entries, err := r.entries(n)
	if err != nil {
		return err
	}
	var job Job
	for _, e := range entries {
		switch e.key {
		case keyEvents, keyGroups:
			if isNull(e.value) {
				continue
			}
			if job.Groups != nil {
				return r.problem(e.line, "a job has either %q or %q; make two jobs", keyEvents, keyGroups)
			}
			job.Groups, err = r.groups(e)
		case keyInclude:
			job.Filter.Include, err = r.pattern(e)
		case keyExclude:
			job.Filter.Exclude, err = r.pattern(e)
		case keyIterations:
			job.Filter.Iterations, err = r.ranges(e, e.value)
		case keyInterval:
			r.warn(e.line, "%s is ignored: each group counts every launch, in a pass of its own", quote(e.written))
		default:
			r.warn(e.line, "%s is ignored: %s", quote(e.written), whyKeyIgnored(e.key))
		}
		if err != nil {
			return err
		}
	}
	if job.Groups == nil {
		r.warn(n.Line, "this job is ignored: it has no events under %q or %q", keyEvents, keyGroups)
		return nil
	}
	r.file.Jobs = append(r.file.Jobs, job)
	return nil
}

func whyKeyIgnored(key string) string {
	switch {
	case strings.HasPrefix(key, "output_"):
		return "the command line says where results go"
	case strings.HasSuffix(key, "_trace"):
		return "wavecount collects counters, not rocprofv3's traces"
	case key == "truncate_kernels" || key == "mangled_kernels":
		return "kernels are matched and shown by their full demangled names"
	}
	return "the keys in use are " + strings.Join([]string{keyEvents, keyGroups, keyInclude, keyExclude, keyIterations}, ", ")
}

// groups reads "pmc" or "pmc_groups". Under either, a list of lists is several groups.
func (r *reader) groups(e entry) ([]Group, error) {
	lists := items(e.value)
	isList := func(n *yaml.Node) bool { return n.Kind == yaml.SequenceNode }
	if len(lists) == 0 || e.key == keyEvents && !slices.ContainsFunc(lists, isList) {
		lists = []*yaml.Node{e.value}
	}
	var groups []Group
	for _, list := range lists {
		if len(lists) > 1 && !isList(list) {
			return nil, r.problem(list.Line, `each group under %s must be a list, as in [["SQ_WAVES"], ["GRBM_COUNT"]]`, quote(e.written))
		}
		group, err := r.group(list.Line, items(list)...)
		if err != nil {
			return nil, err
		}
		groups = append(groups, group)
	}
	return groups, nil
}

func (r *reader) pattern(e entry) (*regexp.Regexp, error) {
	if e.value.Kind != yaml.ScalarNode {
		return nil, r.problem(e.line, `%s must be one string; put it in quotes, with "|" between choices`, e.key)
	}
	// A YAML block scalar ends in a line break, which no kernel name has.
	pattern := strings.Trim(e.value.Value, "\n")
	if isNull(e.value) || pattern == "" {
		return nil, nil
	}
	compiled, err := r.compilePattern(pattern)
	if err != nil {
		return nil, r.problem(e.line, "%s: %v", e.key, err)
	}
	return compiled, nil
}

// ranges reads iteration ranges from a string or from nested lists, which is what YAML makes of an
// unquoted [1, [8-12]].
func (r *reader) ranges(e entry, n *yaml.Node) (Ranges, error) {
	var all Ranges
	for _, item := range items(n) {
		var some Ranges
		var err error
		switch item.Kind {
		case yaml.SequenceNode:
			some, err = r.ranges(e, item)
		case yaml.ScalarNode:
			some, err = ParseRanges(item.Value)
			if err != nil {
				err = r.problem(item.Line, "%s: %v", e.key, err)
			}
		default:
			err = r.problem(item.Line, `%s must be written as in "[1, 3, 8-12]"`, e.key)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	return all, nil
}
