package pmcfile

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/wavecount/wavecount/internal/limits"
	"github.com/wavecount/wavecount/internal/testenv"
)

// summary writes jobs as "[A B][C] +include -exclude @ranges; ...".
func summary(f *File) string {
	var jobs []string
	for _, job := range f.Jobs {
		text := ""
		for _, group := range job.Groups {
			text += fmt.Sprint(group.Events)
		}
		if job.Filter.Include != nil {
			text += " +" + job.Filter.Include.String()
		}
		if job.Filter.Exclude != nil {
			text += " -" + job.Filter.Exclude.String()
		}
		if len(job.Filter.Iterations) > 0 {
			text += " @" + job.Filter.Iterations.String()
		}
		jobs = append(jobs, text)
	}
	return strings.Join(jobs, "; ")
}

var clean = []struct{ name, text, want string }{
	{"in.txt", "# two passes\npmc: A B:device=1\n\npmc: cuda:::sm__c.sum # last\n", "[A B:device=1]; [cuda:::sm__c.sum]"},
	{"in.yaml", "jobs:\n  - pmc:\n      - A\n      - B\n    kernel_include_regex: '^add\\d'\n    kernel_iteration_range: [1, [8-12]]\n" +
		"  - pmc_groups: [[C], [D, E]]\n    kernel_exclude_regex: copy\n", `[A B] +^add\d @1,8-12; [C][D E] -copy`},
	{"in.json", "{\n\t\"jobs\": [\n\t\t{\"pmc\": [\"A\", \"B\"], \"kernel_include_regex\": \"a\\/b\",\n" +
		"\t\t\"kernel_exclude_regex\": null, \"kernel_iteration_range\": 2}\n\t]\n}\n", "[A B] +a/b @2"},
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	replace := func(from, to string) func(string) string {
		return func(s string) string { return strings.ReplaceAll(s, from, to) }
	}
	encode := func(e encoding.Encoding) func(string) string {
		return func(s string) string {
			out, err := e.NewEncoder().String(strings.ReplaceAll(s, "\n", "\r\n"))
			require.NoError(t, err)
			return out
		}
	}
	for how, save := range map[string]func(string) string{
		"as it is":        func(s string) string { return s },
		"BOM":             func(s string) string { return "\ufeff" + s },
		"CRLF":            replace("\n", "\r\n"),
		"CR":              replace("\n", "\r"),
		"no last newline": strings.TrimSpace,
		"Ctrl-Z":          func(s string) string { return s + "\x1a" },
		"Markdown":        func(s string) string { return "```text\n" + s + "```\n" },
		"blank lines":     replace("\n", " \n\n"),
		"no-break spaces": replace(" ", "\u00a0"),
		"Windows-1252":    replace(" ", "\xa0"),
		"zero width":      replace("A", "A\u200b"),
		"upper-case keys": strings.NewReplacer("pmc", "PMC", "jobs", "Jobs", "kernel_", "Kernel-").Replace,
		"UTF-16LE":        encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)),
		"UTF-16BE":        encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM)),
		"bare UTF-16LE":   encode(unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)),
		"bare UTF-16BE":   encode(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)),
		"UTF-32LE":        encode(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)),
		"UTF-32BE":        encode(utf32.UTF32(utf32.BigEndian, utf32.UseBOM)),
	} {
		for _, file := range clean {
			for _, name := range []string{file.name, strings.ToUpper(file.name), file.name + ".txt", "/dev/stdin"} {
				f, err := Parse(name, []byte(save(file.text)))
				require.NoError(t, err, "%s: %s as %s", how, file.name, name)
				assert.Equal(t, file.want, summary(f), "%s: %s as %s", how, file.name, name)
				assert.Empty(t, f.Warnings)
			}
		}
	}
}

func TestOtherSpellings(t *testing.T) {
	for text, want := range map[string]string{
		"pmc:A,B;\tC ,":                      "[A B C]",
		"  Pmc : \"A\", “B”":                 "[A B]",
		"\"pmc: A, B\",,\n,,\n":              "[A B]",
		"pmc: [A, B]":                        "[A B]",
		"pmc: HIT[3] HIT[10]":                "[HIT:instance=3 HIT:instance=10]",
		"jobs:\n- pmc: A B, C":               "[A B C]",
		"jobs:\n  pmc: [A]":                  "[A]",
		"jobs: [{pmc: [[A], [B:device=0]]}]": "[A][B:device=0]",
		"---\njobs:\n- pmc: [A]\n-\n---\n":   "[A]",
		"jobs:\n- pmc: [A]\n  kernel_include_regex: |\n    x\n":               "[A] +x",
		"jobs:\n- pmc: [A]\n  kernel_iteration_range: 010 – 12":               "[A] @10-12",
		"jobs:\n- &a {pmc: [A], kernel_include_regex: x}\n- {<<: *a, pmc: B}": "[A] +x; [B] +x",
	} {
		f, err := Parse("input", []byte(text))
		require.NoError(t, err, text)
		assert.Equal(t, want, summary(f), text)
		assert.Empty(t, f.Warnings, text)
	}
	f, err := Parse("flow.yml", []byte("{jobs: [{pmc: [A]}]}"))
	require.NoError(t, err)
	assert.Equal(t, "[A]", summary(f))
}

func TestWarnings(t *testing.T) {
	for text, want := range map[string][]string{
		"Counters\npmc: A A\n  B\ngpu: 0\n": {
			`line 1: "Counters" is ignored`, "line 2: A is listed twice", `line 3: "B" is ignored`, "line 4: \"gpu: 0\" is ignored: choose a GPU",
		},
		"version: 1\njobs:\n- pmc_groups: [[A]]\n  pmc_group_interval: 2\n  kernel_inclde_regex: x\n- hip_trace: true\n": {
			`line 1: "version"`, `line 4: "pmc_group_interval"`, `line 5: "kernel_inclde_regex" is ignored: the keys in use are`,
			`line 6: "hip_trace"`, "line 6: this job is ignored",
		},
		"{\"jobs\": [{\"pmc\": [\"A\"],\n\n\"output_file\": \"out\"}]}": {`line 3: "output_file"`},
	} {
		f, err := Parse("input", []byte(text))
		require.NoError(t, err, text)
		require.Len(t, f.Warnings, len(want), text)
		for i, warning := range f.Warnings {
			assert.ErrorContains(t, warning, "input: "+want[i])
		}
	}

	f, err := Parse("log", []byte(strings.Repeat("noise\n", maxWarnings+7)+"pmc: A"))
	require.NoError(t, err)
	require.Len(t, f.Warnings, maxWarnings+1)
	assert.EqualError(t, f.Warnings[maxWarnings], "log: 7 more warnings are left out")
	assert.Equal(t, maxWarnings+8, f.Jobs[0].Groups[0].Line)
}

func TestErrors(t *testing.T) {
	const job = "jobs:\n- pmc: [A]\n  "
	for _, tc := range []struct {
		name, text string
		line       int
		want       string
	}{
		{"a.txt", " \n", 0, "empty"},
		{"a.txt", "# nothing\nSQ_WAVES\n", 2, `no line begins with "pmc:"`},
		{"a.txt", "pmc: A\r\npmc:\r\n", 2, "list of events is empty"},
		{"a.txt", "pmc: A \\\n B", 1, "not an event name"},
		{"a.txt", "pmc: A: device=0", 1, "not an event name"},
		{"a.txt", "pmc: Apmc: B", 1, "a line of its own"},
		{"a.txt", "pmc: A\nPK\x03\x04", 2, "not plain text"},
		{"a.yml", "# nothing\n", 0, "only comments"},
		{"a.yml", "pmc: [A]", 1, `no "jobs"`},
		{"a.yml", "\njobs: []", 2, "no job names an event"},
		{"a.yml", "jobs:\n- A", 2, "a job must have keys"},
		{"a.yml", "jobs:\n\t- pmc: [A]", 2, "tabs"},
		{"a.yml", "jobs:\n- pmc:\n  - A: device=0", 3, "expected an event name"},
		{"a.yml", "jobs:\n- pmc_groups: [A, B]", 2, "must be a list"},
		{"a.yml", "jobs:\n- pmc: []", 2, "empty"},
		{"a.yml", job + "PMC: [B]", 3, "already given on line 2"},
		{"a.yml", job + "pmc_groups: [[B]]", 3, "make two jobs"},
		{"a.yml", job + "\n---\njobs: []", 4, "second YAML document"},
		{"a.yml", job + "kernel_include_regex: '*_kernel'", 3, `write ".*"`},
		{"a.yml", job + "kernel_include_regex: *_kernel", 3, "single quotes"},
		{"a.yml", job + "kernel_include_regex: ^(?!copy)", 3, "no lookaround"},
		{"a.yml", job + "kernel_include_regex: “add”", 3, "typographic"},
		{"a.yml", job + "kernel_include_regex: [a, b]", 3, "one string"},
		{"a.yml", job + "kernel_iteration_range: 5-2", 3, "backwards"},
		{"a.yml", job + "kernel_iteration_range: [0]", 3, "no iteration 0"},
		{"a.yml", job + "kernel_iteration_range: 1..4", 3, "neither a number nor a range"},
		{"a.yml", job + "kernel_iteration_range: 99999999999999999999", 3, "neither a number nor a range"},
		{"a.json", "{\"jobs\": [\n{\"pmc\": [\"A\"]},\n]}", 2, "a comma follows"},
		{"a.json", "{\n// counters\n}", 2, "no comments"},
		{"a.json", "{\n'jobs': []}", 2, "double quotes"},
		{"a.json", "{\n\"x\": \"\\d\"}", 2, "backslash"},
		{"a.json", "{\"jobs\": [\n{", 2, "ends early"},
		{"a.json", "{}\n{}", 2, "text follows"},
		{"a.json", "[]", 1, `no "jobs"`},
	} {
		_, err := Parse(tc.name, []byte(tc.text))
		var problem Problem
		require.ErrorAs(t, err, &problem, tc.text)
		assert.Equal(t, tc.line, problem.Line, "%s: %v", tc.text, err)
		assert.Contains(t, problem.Text, tc.want, tc.text)
	}
}

func TestLimits(t *testing.T) {
	const job = `{"jobs": [{"pmc": ["A"]}], "x": `
	nest := func(n int) string { return job + strings.Repeat("[", n-1) + strings.Repeat("]", n-1) + "}" }
	events := func(n int) string {
		var text strings.Builder
		for i := range n {
			fmt.Fprint(&text, " E", i)
		}
		return "pmc:" + text.String()
	}
	padded := func(n int) string { return "pmc: A" + strings.Repeat(" ", n-6) }
	doubling := "a0: &a0 [x, x]\n"
	for i := 1; i < 50; i++ {
		doubling += fmt.Sprintf("a%d: &a%d [*a%d, *a%d]\n", i, i, i-1, i-1)
	}
	for _, tc := range []struct{ name, within, past, want string }{
		{"a.txt", padded(limits.FileBytes), padded(limits.FileBytes + 1), "1 MiB"},
		{"a.txt", events(limits.SetEvents), events(limits.SetEvents + 1), "4096 events"},
		{"a.txt", "pmc:" + strings.Repeat("A", limits.NameBytes), "pmc:" + strings.Repeat("A", limits.NameBytes+1), "1024 bytes"},
		{"a.json", nest(limits.Nesting), nest(limits.Nesting + 1), "64 deep"},
		{"a.yml", "#\n" + nest(limits.Nesting), "#\n" + nest(limits.Nesting+1), "64 deep"},
		{"a.json", "", strings.Repeat("[", limits.FileBytes), "64 deep"},
		{"a.yml", "", strings.Repeat("[", limits.FileBytes), "64 deep"},
		{"a.yml", "", "jobs: &a [*a]", "64 deep"},
		{"a.yml", "", doubling, "aliases"},
		{"a.yml", "", "jobs:\n- &a {pmc: A, kernel_include_regex: '" + strings.Repeat("a{999}", 100) + "'}\n" + strings.Repeat("- *a\n", 100), "too large"},
	} {
		if tc.within != "" {
			_, err := Parse(tc.name, []byte(tc.within))
			require.NoError(t, err, tc.want)
		}
		_, err := Parse(tc.name, []byte(tc.past))
		require.ErrorContains(t, err, tc.want)
		assert.Less(t, len(err.Error()), 300)
	}
}

func TestLoad(t *testing.T) {
	path := filepath.Join(t.TempDir(), "in.txt")
	_, err := Load(path)
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, os.WriteFile(path, []byte("pmc: A"), 0o600))
	f, err := Load(path)
	require.NoError(t, err)
	assert.Equal(t, "[A]", summary(f))

	require.NoError(t, os.Truncate(path, 2*limits.FileBytes))
	_, err = Load(path)
	require.ErrorContains(t, err, "1 MiB")
}

func TestAJobsFilter(t *testing.T) {
	f, err := Parse("a.yml", []byte("jobs:\n- {pmc: A, kernel_include_regex: _kernel, kernel_exclude_regex: ^mul, kernel_iteration_range: '[1, 3, [8-9]]'}\n- pmc: A"))
	require.NoError(t, err)
	some, all := f.Jobs[0].Filter, f.Jobs[1].Filter
	assert.False(t, some.IsZero())
	assert.True(t, all.IsZero())
	assert.Equal(t, "_kernel", some.Include.String())
	assert.Equal(t, "^mul", some.Exclude.String())
	assert.Equal(t, Ranges{{1, 1}, {3, 3}, {8, 9}}, some.Iterations)
}

func TestVendorSamples(t *testing.T) {
	want := map[string]struct {
		jobs     string
		warnings int
	}{
		"comments-and-devices.txt": {"[GRBM_COUNT]; [GRBM_GUI_ACTIVE]; [TA_BUSY_avr]; [SQ_WAVES SQ_CYCLES:device=16384 SQ_BUSY_CYCLES:device=65536]", 0},
		"groups.yml":               {"[SQ_WAVES GRBM_COUNT][GRBM_GUI_ACTIVE]", 1},
		"kernel-filters.json":      {"[SQ_WAVES] +.*_kernel -multiply @1-2; [GRBM_COUNT] +.*_kernel @2-3; [GRBM_GUI_ACTIVE] +.*_kernel; [SQ_WAVES] +divide", 12},
		"ranges.json":              {"[SQ_WAVES] +transpose @1,3,5,8-12; [SQ_WAVES] @11-14,4-5; [SQ_WAVES] @3-6,1,13", 12},
		"two-jobs.json":            {"[SQ_WAVES GRBM_COUNT]; [GRBM_GUI_ACTIVE]", 0},
		"two-jobs.yml":             {"[SQ_WAVES GRBM_COUNT]; [GRBM_GUI_ACTIVE]", 0},
		"two-passes.txt":           {"[SQ_WAVES]; [GRBM_COUNT]", 0},
	}
	dir := testenv.Data(t, "rocprofv3-inputs")
	for name, sample := range want {
		f, err := Load(filepath.Join(dir, name))
		require.NoError(t, err)
		assert.Equal(t, sample.jobs, summary(f), name)
		assert.Len(t, f.Warnings, sample.warnings, name)
	}
}

func FuzzParse(f *testing.F) {
	for _, file := range clean {
		f.Add(file.name, []byte(file.text))
	}
	f.Add("a.yml", []byte("jobs:\n- &a {pmc: [A]}\n- {<<: [*a], kernel_iteration_range: 1-2}\n"))
	f.Add("a", []byte("\xff\xfep\x00m\x00c\x00:\x00A\x00"))
	f.Fuzz(func(t *testing.T, name string, data []byte) {
		file, err := Parse(name, data)
		if err != nil {
			require.ErrorAs(t, err, new(Problem))
			return
		}
		require.NotEmpty(t, file.Jobs)
		for _, job := range file.Jobs {
			require.NotEmpty(t, job.Groups)
			for _, group := range job.Groups {
				again, err := Parse("again.txt", []byte("pmc: "+strings.Join(group.Events, " ")))
				require.NoError(t, err)
				require.Equal(t, group.Events, again.Jobs[0].Groups[0].Events)
			}
			ranges, err := ParseRanges(job.Filter.Iterations.String())
			require.NoError(t, err)
			require.Equal(t, job.Filter.Iterations, ranges)
		}
	})
}

func TestInstancesInBracketsInEveryFormat(t *testing.T) {
	for name, text := range map[string]string{
		"in.txt":  "pmc: A[3] rocm:::B[0]:device=1\n",
		"in.yaml": "jobs:\n  - pmc: [A[3], rocm:::B[0]:device=1]\n",
		"in.json": `{"jobs": [{"pmc": ["A[3]", "rocm:::B[0]:device=1"]}]}`,
	} {
		f, err := Parse(name, []byte(text))
		require.NoError(t, err, name)
		assert.Equal(t, "[A:instance=3 rocm:::B:instance=0:device=1]", summary(f), name)
	}
}
