package result_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v3"

	"github.com/wavecount/wavecount/internal/result/diff"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/report"
	"github.com/wavecount/wavecount/internal/testenv"
)

const shortHeader = "Dispatch_Id,Agent_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n"

// semicolons returns a file of the given rows, in which only the commas between cells are replaced.
func semicolons(rows ...string) string {
	text := strings.ReplaceAll(header, ",", ";")
	for _, r := range rows {
		cells := strings.SplitN(r, ",", 17)
		value := strings.TrimSuffix(cells[16], ",1000,3000\n")
		text += strings.Join(cells[:16], ";") + ";" + value + ";1000;3000\n"
	}
	return text
}

func loadRows(t *testing.T, text string) *report.Report {
	t.Helper()
	return load(t, map[string]string{format.RowsFile: text})
}

func wholeJSON(t *testing.T, r *report.Report) string {
	t.Helper()
	data, err := json.Marshal(r)
	require.NoError(t, err)
	return string(data)
}

// assertNeverPasses checks that a report can be neither the baseline nor a result that passes.
func assertNeverPasses(t *testing.T, whole, partial *report.Report) {
	t.Helper()
	lenient := diff.Options{Threshold: 1000, AllowMissing: true}
	d, err := diff.CompareFolders(whole, partial, lenient)
	require.NoError(t, err)
	assert.False(t, d.Passed)
	_, err = diff.CompareFolders(partial, whole, lenient)
	assert.ErrorContains(t, err, "incomplete")
}

func TestSavedRowsGiveTheSameReport(t *testing.T) {
	rows := []string{
		"1,A,k,FETCH_SIZE,4100.3125,1000,2000\n", "1,A,k,SQ_WAVES,16384,1000,2000\n",
		"2,A,j,FETCH_SIZE,8,3000,4000\n", "2,A,j,SQ_WAVES,4,3000,4000\n",
		"3,A,k,FETCH_SIZE,0.5,5000,7000\n", "3,A,k,SQ_WAVES,1234,5000,7000\n",
	}
	inOrder := func(order ...int) string {
		return shortHeader + strings.Join(repeat(len(order), func(i int) string { return rows[order[i]] }), "")
	}
	clean := inOrder(0, 1, 2, 3, 4, 5)
	replace := func(text string, pairs ...string) string { return strings.NewReplacer(pairs...).Replace(text) }
	german := replace(clean, ",", ";", ".", ",")
	for name, text := range map[string]string{
		"sorted by counter":      inOrder(0, 2, 4, 1, 3, 5),
		"sorted by value":        inOrder(1, 0, 5, 2, 3, 4),
		"sorted by kernel":       inOrder(2, 3, 0, 1, 4, 5),
		"CR line ends":           replace(clean, "\n", "\r"),
		"no final line end":      strings.TrimSuffix(clean, "\n"),
		"a title":                "Run of 3.5\" disks; \"first try\n\n" + clean,
		"Excel's line":           "sep=;\r\n" + german,
		"decimal commas":         german,
		"quoted decimal commas":  replace(clean, "4100.3125", `"4100,3125"`, "0.5", `"0,5"`),
		"grouping":               replace(clean, "4100.3125", `"4,100.3125"`, "16384", `"16,384"`, "1234", `"1,234"`, ",7000", `,"7,000"`),
		"German grouping":        replace(german, "4100,", "4.100,", "16384", "16.384", "1234", "1.234"),
		"French grouping":        replace(german, "4100,", "4\u202f100,", "16384", "16\u00a0384"),
		"scientific notation":    replace(clean, "16384", "1.6384E+04", "1000", "1.000E+03"),
		"padded cells":           replace(clean, ",", " , "),
		"empty columns":          replace(clean, "\n", ",,\n"),
		"names with spaces":      replace(clean, "Kernel_Name", "kernel name"),
		"two files joined":       inOrder(0, 1) + inOrder(2, 3, 4, 5),
		"counters in lower case": replace(clean, "SQ_WAVES,4,", "sq_waves,4,", "FETCH_SIZE", "Fetch_Size"),
		"UTF-16 without a mark":  strings.Join(strings.Split(clean, ""), "\x00") + "\x00",
	} {
		t.Run(name, func(t *testing.T) { assert.Equal(t, wholeJSON(t, loadRows(t, clean)), wholeJSON(t, loadRows(t, text))) })
	}
	r := loadRows(t, clean)
	assert.Equal(t, "2 3,000 map[FETCH_SIZE:4,100.81 SQ_WAVES:17,618] []", fmt.Sprint(r.Kernels[0].Launches, r.Kernels[0].Time, r.Kernels[0].Values, r.Notes))
}

func TestADoubtfulNumberIsDecidedByTheFileOrRefused(t *testing.T) {
	size := func(dispatch int, value string) string { return row(dispatch, "k", "FETCH_SIZE", value) }
	const doubt, mangled = "the other cells do not say which", "a spreadsheet took for grouping"
	for name, c := range map[string]struct{ text, total, refusal string }{
		"a comma alone":           {text: semicolons(size(1, "1,234")), refusal: doubt},
		"a point alone":           {text: semicolons(size(1, "1.234")), refusal: doubt},
		"a quoted comma alone":    {text: header + size(1, `"1,234"`), refusal: doubt},
		"rocprofv3's own point":   {text: header + size(1, "1.234"), total: "1.234"},
		"a later decimal comma":   {text: semicolons(size(1, "1,234"), size(2, "0,5")), total: "1.734"},
		"a later decimal point":   {text: semicolons(size(1, "1,234"), size(2, "0.5")), total: "1234.5"},
		"two groups elsewhere":    {text: semicolons(size(1, "1,234"), size(2, "1,000,000")), total: "1001234"},
		"both marks elsewhere":    {text: semicolons(size(1, "1,234"), size(2, "0.5"), size(3, "0,5")), refusal: doubt},
		"a count has no fraction": {text: semicolons(row(1, "k", "SQ_WAVES", "16.384")), total: "16384"},
		"but it may show zeros":   {text: semicolons(row(1, "k", "SQ_WAVES", "16,000")), refusal: doubt},
		"six decimals as groups":  {text: semicolons(size(1, "16.384.000.000"), size(2, "4.000.000")), refusal: mangled},
		"true groups":             {text: semicolons(size(1, "4.000.000"), size(2, "16")), total: "4000016"},
		"true groups of a count":  {text: semicolons(row(1, "k", "SQ_WAVES", "4.000.000"), row(2, "k", "SQ_WAVES", "16.384")), total: "4016384"},
		"a date":                  {text: semicolons(size(1, "01.05.2024")), refusal: "is not a number"},
		"rounded digits":          {text: header + size(1, "1.23457E+11"), total: "~123457000000"},
	} {
		t.Run(name, func(t *testing.T) {
			r, err := loadReport(folder(t, map[string]string{format.RowsFile: c.text}))
			if c.refusal != "" {
				require.Error(t, err)
				assert.Regexp(t, `line 2: Counter_Value: "[\d.,]+" .*`+c.refusal, err.Error())
				return
			}
			require.NoError(t, err)
			assert.Equal(t, c.total, r.Totals[0].Value.String())
		})
	}
}

func TestRoundedTimesAreEstimatedOrUnknown(t *testing.T) {
	for times, want := range map[string]string{
		"1798193431657681234,1798193431657692345":     "11111",
		"1.79819343165768E+018,1.79819343165769E+018": "undefined",
		"1798193431657680000,1798193431657690000":     "undefined",
		"1.23456789012345E+15,1.23456789022345E+15":   "~100000",
		"1.79819E+18,1.79819E+18":                     "undefined",
		",":                                           "undefined",
	} {
		r := loadRows(t, shortHeader+"1,A,k,SQ_WAVES,4,"+times+"\n")
		assert.Equal(t, want, r.Kernels[0].Time.Value.String(), times)
		assert.Equal(t, "4", r.Totals[0].String(), times)
		assert.Equal(t, want != "11111", strings.Contains(fmt.Sprint(r.Notes), "rounded"), times)
		d, err := diff.CompareFolders(r, r, diff.Options{})
		require.NoError(t, err, times)
		assert.True(t, d.Passed, times)
		_, err = diff.CompareFolders(r, r, diff.Options{Time: true})
		assert.Equal(t, want == "undefined", err != nil, times)
	}
}

func TestTheConvertersRows(t *testing.T) {
	of := func(guid string, pid int, waves string) string {
		return guid + "," + strings.Replace(row(1, "k", "SQ_WAVES", waves), ",9,9,", fmt.Sprintf(",%d,9,", pid), 1)
	}
	rows := of("a-1", 9, "100.0") + of("a-2", 10, "150.0") + of("b-1", 10, "1")
	for name, text := range map[string]string{
		"out_counter_collection_trace.csv": `"Guid",` + header + rows,
		"out_counter_collection.csv":       `"Pid",` + header + rows, // As ROCm 7.0 writes it.
	} {
		r := load(t, map[string]string{name: text})
		assert.Equal(t, "251 3 3 3 []", fmt.Sprint(r.Totals[0], r.Kernels[0].Launches, r.Processes, r.Ranks, r.Notes))

		r = load(t, map[string]string{name: text, "node/9_counter_collection.csv": header + row(1, "k", "SQ_WAVES", "100")})
		assert.Equal(t, "251", r.Totals[0].String())
		assert.Contains(t, r.Notes[0], "counted once")
	}
}

func TestPartialRowsAreNeverShownAsWhole(t *testing.T) {
	waves := func(dispatch int) string { return row(dispatch, "k", "SQ_WAVES", "100") }
	cycles := func(dispatch int) string { return row(dispatch, "k", "GRBM_COUNT", "7") }
	whole := header + waves(1) + cycles(1) + waves(2) + cycles(2)
	const one, two = "pass_1/a_counter_collection.csv", "pass_2/b_counter_collection.csv"
	for name, c := range map[string]struct {
		files        map[string]string
		totals, note string
	}{
		"multiplexed":     {map[string]string{one: header + waves(1) + cycles(2)}, "[≥100 ≥7]", "only 1 of 2 launches"},
		"a lost row":      {map[string]string{one: header + waves(1) + cycles(1) + waves(2)}, "[200 ≥7]", "only 1 of 2 launches"},
		"a cut line":      {map[string]string{one: whole[:len(whole)-2]}, "[200 14]", "cut short"},
		"nan for a count": {map[string]string{one: strings.Replace(whole, ",100,", ",nan,", 1)}, "[≥100 14]", `line 2 has "nan"`},
		"an empty cell":   {map[string]string{one: strings.Replace(whole, ",100,", ",,", 1)}, "[≥100 14]", `line 2 has ""`},
		"a negative one":  {map[string]string{one: strings.Replace(whole, ",100,", ",-100,", 1)}, "[≥100 14]", `line 2 has "-100"`},
		"a shorter range": {map[string]string{one: header + waves(1), two: header + cycles(1) + cycles(2)}, "[≥100 14]", "passes cover different"},
		"another range":   {map[string]string{one: header + waves(1), two: header + cycles(2)}, "[100 7]", "passes cover different"},
		"an empty pass":   {map[string]string{one: whole, two: header}, "[200 14]", "has a header but no rows"},
		"other kernels": {
			map[string]string{one: header + waves(1), two: header + row(2, "j", "SQ_WAVES", "700")}, "[800]", "passes cover different"},
		"two runs in a folder": {
			map[string]string{"1_counter_collection.csv": header + waves(1), "2_counter_collection.csv": header + cycles(1)}, "[≥100 ≥7]", "pass_1, pass_2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := load(t, c.files)
			assert.Equal(t, c.totals, fmt.Sprint(r.Totals))
			require.True(t, r.Incomplete)
			assert.Contains(t, r.Notes[0], c.note)
			assertNeverPasses(t, loadRows(t, whole), r)
		})
	}
	k := loadRows(t, header+waves(1)+cycles(2)+waves(3)).Kernels[0]
	assert.JSONEq(t, `{"value":200,"partial":true}`, asJSON(t, k.Values["SQ_WAVES"]))

	_, err := loadReport(folder(t, map[string]string{one: whole + waves(1)}))
	assert.ErrorContains(t, err, `line 6: an earlier row has SQ_WAVES for dispatch "1" too`)
}

func TestACutAnywhereWithinALineIsNoticed(t *testing.T) {
	whole := header + row(1, "k", "SQ_WAVES", "16384.000000") + row(2, "k", "SQ_WAVES", "16384.000000")
	for size := len(header) + 1; size < len(whole); size++ {
		if whole[size] == '\n' || whole[size-1] == '\n' {
			continue
		}
		r, err := loadReport(folder(t, map[string]string{format.RowsFile: whole[:size]}))
		assert.True(t, err != nil || r.Incomplete, "%q", whole[len(header):size])
	}
}

func TestRatiosInRowsAreARange(t *testing.T) {
	of := func(values ...string) *report.Report {
		return loadRows(t, header+strings.Join(repeat(len(values), func(i int) string { return row(i, "k", "OccupancyPercent", values[i]) }), ""))
	}
	old := of("20.5", "24.25", "nan", "22")
	assert.Equal(t, "20.50..24.25", old.Kernels[0].Values["OccupancyPercent"].String())
	assert.False(t, old.Incomplete)
	assert.Equal(t, "5..5", of("5", "5").Totals[0].String(), "it may be a count under a name that we do not know")
	d, err := diff.CompareFolders(old, of("70.5", "74.25"), diff.Options{})
	require.NoError(t, err)
	assert.Equal(t, diff.Changed, d.Totals[0].Verdict)
}

func TestOurRowsSavedAgain(t *testing.T) {
	dir := t.TempDir()
	require.NoError(t, startRecording(t.Context(), dir, 5)())
	whole, err := loadReport(dir)
	require.NoError(t, err)
	path := filepath.Join(dir, format.RowsFile)
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	savedAs := func(text string) *report.Report {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		r, err := loadReport(dir)
		require.NoError(t, err)
		return r
	}
	assert.Equal(t, wholeJSON(t, whole), wholeJSON(t, savedAs(strings.ReplaceAll(string(text), `"`, ""))))
	assertNeverPasses(t, whole, savedAs(header))
}

func TestFilesThatAreNotReadAreNamed(t *testing.T) {
	rows := header + row(1, "k", "SQ_WAVES", "4")
	for name, c := range map[string][2]string{
		"9_results.db":                       {"SQLite format 3\x00", "rocpd convert"},
		"9_results.json":                     {`{"rocprofiler-sdk-tool":[]}`, "--output-format csv"},
		"results.csv":                        {"Index,KernelName,gpu-id\n", "the older rocprof"},
		"pmc_perf.csv":                       {"Dispatch_ID,GPU_ID,Kernel_Name\n", "rocprof-compute"},
		"metrics.csv":                        {"==PROF== Connected\n\"ID\",\"Process ID\",\"Kernel Name\"\n", "Nsight Compute"},
		"run.ncu-rep":                        {"", "wavecount stat"},
		"9_counter_collection.xlsx":          {"PK", "save it as a CSV"},
		"9_counter_collection.csv.gz":        {"\x1f\x8b", "unpack it"},
		"9_counter_collection (copy).csv":    {rows, "may be a copy"},
		"o_spm_counter_collection_trace.csv": {rows, "--pmc"},
	} {
		_, err := loadReport(folder(t, map[string]string{name: c[0]}))
		assert.ErrorContains(t, err, name+" is not read", name)
		assert.ErrorContains(t, err, c[1], name)
		r := load(t, map[string]string{name: c[0], format.RowsFile: rows})
		assert.Equal(t, "4", r.Totals[0].String(), name)
		assert.Contains(t, fmt.Sprint(r.Notes), name+" is not read")
	}
	assert.Empty(t, load(t, map[string]string{"9_results.db": "SQLite format 3", "9_counter_collection.csv": rows, "9_agent_info.csv": "Node_Id\n"}).Notes)
	_, err := loadReport(folder(t, map[string]string{"9_kernel_trace.csv": "Kind\n"}))
	assert.ErrorContains(t, err, "but only 9_kernel_trace.csv")
}

func TestCountersInAnotherSpelling(t *testing.T) {
	of := func(ratio, hits string) *report.Report {
		return loadRows(t, header+row(1, "k", ratio, "50")+row(1, "k", hits, "3")+row(2, "k", ratio, "60")+row(2, "k", hits, "4"))
	}
	old, now := of("GPUBusy", "TCC_HIT:instance=3"), of("gpubusy", "tcc_hit[3]")
	assert.Equal(t, "TCC_HIT:instance=3 7", fmt.Sprint(now.Totals[1].Counter, " ", now.Totals[1]))
	key, err := now.SortKey("Tcc_Hit[3]")
	require.NoError(t, err)
	assert.Equal(t, "TCC_HIT:instance=3", key)
	d, err := diff.CompareFolders(old, now, diff.Options{Ignore: []string{"tcc_hit[3]"}})
	require.NoError(t, err)
	require.Len(t, d.Totals, 1)
	assert.Equal(t, diff.Same, d.Totals[0].Verdict)
}

// A counter of a hardware block must add up, and one whose definition divides by another counter or
// takes an extreme must not.
func TestAMDsCountersAreKnownByName(t *testing.T) {
	data, err := os.ReadFile(testenv.Data(t, "counter_defs.yaml"))
	require.NoError(t, err)
	type definition struct{ Block, Expression string }
	var file struct {
		SDK struct {
			Counters []struct {
				Name        string
				Definitions []definition
			}
		} `yaml:"rocprofiler-sdk"`
	}
	require.NoError(t, yaml.Unmarshal(data, &file))
	all := file.SDK.Counters
	r := loadRows(t, header+strings.Join(repeat(len(all), func(i int) string { return row(1, "k", all[i].Name, "1") }), ""))
	require.Len(t, r.Counters, len(all))
	for i, c := range all {
		assert.Equal(t, c.Name, r.Counters[i].Name)
		switch {
		case slices.ContainsFunc(c.Definitions, func(d definition) bool { return d.Block != "" }):
			assert.True(t, r.Counters[i].Additive, c.Name)
		case slices.ContainsFunc(c.Definitions, func(d definition) bool { return notAdditive.MatchString(d.Expression) }):
			assert.False(t, r.Counters[i].Additive, c.Name)
		}
	}
}

var notAdditive = regexp.MustCompile(`/ *\(*[A-Za-z]|, *(max|min)\)`)
