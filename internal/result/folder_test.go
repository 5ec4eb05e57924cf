package result_test

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/result"
	"github.com/wavecount/wavecount/internal/result/diff"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/report"
)

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, contents := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		require.NoError(t, os.WriteFile(path, []byte(contents), 0o600))
	}
	return dir
}

func loadReport(dir string) (*report.Report, error) {
	folder, err := format.Load(dir)
	if err != nil {
		return nil, err
	}
	return report.New(folder), nil
}

func load(t *testing.T, files map[string]string) *report.Report {
	t.Helper()
	r, err := loadReport(folder(t, files))
	require.NoError(t, err)
	return r
}

func regionFile(tb testing.TB, s result.Summary) string {
	tb.Helper()
	data, err := json.Marshal(map[string]result.Summary{"wavecount": s})
	require.NoError(tb, err)
	return string(data)
}

const header = `"Correlation_Id","Dispatch_Id","Agent_Id","Queue_Id","Process_Id","Thread_Id","Grid_Size","Kernel_Id","Kernel_Name","Workgroup_Size",` +
	`"LDS_Block_Size","Scratch_Size","VGPR_Count","Accum_VGPR_Count","SGPR_Count","Counter_Name","Counter_Value","Start_Timestamp","End_Timestamp"` + "\n"

func row(dispatch int, kernel, counter, value string) string {
	return fmt.Sprintf(`%d,%[1]d,"Agent 2",1,9,9,1048576,16,"%s",256,0,0,8,0,32,"%s",%s,1000,3000`+"\n", dispatch, kernel, counter, value)
}

func TestRocprofv3sFolder(t *testing.T) {
	const add = "add(float*, int)"
	r := load(t, map[string]string{
		"pmc_1/node/11_counter_collection.csv": header +
			row(1, add, "SQ_WAVES", "16384.000000") + row(1, add, "GPUBusy", "10.000000") +
			row(2, add, "SQ_WAVES", "1.63840000e+04") + row(2, add, "GPUBusy", "100.000000") +
			row(3, "once", "SQ_WAVES", "1.000000") + row(3, "once", "GPUBusy", "55.500000"),
		"pmc_2/node/12_counter_collection.csv": "\ufeff" + strings.ReplaceAll(header+row(1, add, "TCC_HIT_sum", "7")+row(2, add, "TCC_HIT_sum", "8")+
			row(3, "once", "TCC_HIT_sum", "0"), "\n", "\r\n"),
		"pmc_2/node/12_agent_info.csv": "other",
	})
	assert.Equal(t, "1 2", fmt.Sprint(r.Ranks, r.Passes))
	assert.Equal(t, "2 4,000 map[GPUBusy:10..100 SQ_WAVES:32,768 TCC_HIT_sum:15]", fmt.Sprint(r.Kernels[0].Launches, r.Kernels[0].Time, r.Kernels[0].Values))
	assert.Equal(t, "map[GPUBusy:55.50 SQ_WAVES:1 TCC_HIT_sum:0]", fmt.Sprint(r.Kernels[1].Values))
	assert.Equal(t, "[32,769 10..100 15]", fmt.Sprint(r.Totals))
	assert.Contains(t, r.Notes[0], "may be ratios")
}

const papiFile = `{"papi_version":"7.2.0.0","event_definitions":{"perf::TASK-CLOCK":{"component":"perf_event","type":"delta"},
"rocm:::GPUBusy:device=0":{"component":"rocm","type":"delta"}},"threads":{"0":{"regions":{
"0":{"name":"main","parent_region_id":"-1","cycles":"9","real_time_nsec":{"region_value":"900","read_1":"5"},"perf::TASK-CLOCK":{"region_value":"100","read_1":"1"},"rocm:::GPUBusy:device=0":"80"},
"1":{"name":"step","parent_region_id":"0","cycles":"9","real_time_nsec":"200","perf::TASK-CLOCK":"30","rocm:::GPUBusy:device=0":"60"},
"2":{"name":"step","parent_region_id":"0","cycles":"9","real_time_nsec":"300","perf::TASK-CLOCK":"40","rocm:::GPUBusy:device=0":"70"}}}}}`

func TestPAPIsFolder(t *testing.T) {
	r := load(t, map[string]string{
		"papi_hl_output/rank_000000.json":                 papiFile,
		"papi_hl_output/rank_000001.json":                 strings.Replace(papiFile, `"900"`, `"1900"`, 1),
		"papi_hl_output-20250101-120000/rank_000000.json": "an earlier run",
	})
	var got []string
	for _, g := range r.Regions {
		got = append(got, fmt.Sprint(g.Path, " ", g.Calls, g.ExclusiveTime, g.Inclusive, g.Exclusive))
	}
	assert.Equal(t, []string{
		"main 2 1,800 map[GPUBusy:80 TASK-CLOCK:200] map[TASK-CLOCK:60]",
		"main/step 4 1,000 map[GPUBusy:60..70 TASK-CLOCK:140] map[GPUBusy:60..70 TASK-CLOCK:140]",
	}, got)
	assert.Equal(t, "1", r.SlowestRank)
}

func TestAFolderThatWasUsedAgain(t *testing.T) {
	file := func(job string, age time.Duration, ranks int, value uint64, change ...func(*result.Summary)) string {
		s := process(waves, value, change...)
		s.Job, s.Ranks, s.Start = job, ranks, time.Now().Add(-age)
		s.End = s.Start.Add(time.Minute)
		return regionFile(t, s)
	}
	r := load(t, map[string]string{
		"regions.json":                       file("plain", 3*time.Hour, 0, 1000),
		"rank_000002/regions.json":           file("larger", 2*time.Hour, 3, 1000, rank(2)),
		"rank_000000_pid_1_a/regions.json":   file("earlier", time.Hour, 2, 1000, rank(0)),
		"rank_000000_pid_1_b/regions.json":   file("zero", time.Minute, 2, 1, rank(0)),
		"rank_000000_pid_2_c/regions.json":   file("zero", time.Second, 2, 2, rank(0)),
		"rank_000001/regions.json":           file("one", 0, 2, 4, rank(1)),
		"pid_3_d/.counter_collection.csv.XY": "",
	})
	assert.Equal(t, "7", r.Totals[0].String())
	assert.Regexp(t, `pid_3_d has unfinished files.*left out 3 results[^,]*$`, strings.Join(r.Notes, " "))

	r = load(t, map[string]string{"rank_0/regions.json": file("a", time.Hour, 2, 1, rank(0)), "rank_1/regions.json": file("b", 0, 2, 2, rank(1))})
	assert.Contains(t, r.Notes[0], "may be of different measurements")

	r = load(t, map[string]string{"a/regions.json": file("a", time.Hour, 0, 1), "b/regions.json": file("b", 0, 0, 2)})
	assert.Equal(t, "3 b", fmt.Sprint(r.Totals[0], " ", r.SlowestRank))
}

func TestRowsThatWereEditedAreRead(t *testing.T) {
	r := load(t, map[string]string{
		"regions.json":           regionFile(t, process(waves, 10)),
		"counter_collection.csv": header + row(1, "'=x", "W", "4"),
	})
	assert.Equal(t, "=x map[W:4]", fmt.Sprint(r.Kernels[0].Name, " ", r.Kernels[0].Values))
	assert.Contains(t, r.Notes[0], "has changed")
}

func TestBadFoldersAreRefusedClearly(t *testing.T) {
	damaged := func(change func(*result.Summary)) string { return regionFile(t, process(waves, 1, change)) }
	for want, file := range map[string][2]string{
		"holds no results":                    {"notes.txt", ""},
		"version 2, and this wavecount reads": {"regions.json", `{"wavecount":{"version":2,"events":7}}`},
		"not a whole region file":             {"regions.json", `{"wavecount":{"ver`},
		"region file: line 2: invalid":        {"regions.json", "{\n// a remark\n}"},
		"has no version":                      {"regions.json", `{"wavecount":{}}`},
		`it has no "threads"`:                 {"rank_1.json", `{}`},
		"1 totals for 0 events":               {"regions.json", damaged(func(s *result.Summary) { s.Events = nil })},
		`kernel "k"`:                          {"regions.json", damaged(func(s *result.Summary) { s.Kernels[0].Values = nil })},
		"cannot be at depth 1":                {"regions.json", damaged(func(s *result.Summary) { s.Regions[0].Depth = 1 })},
		"is not a formula of 0 inputs":        {"regions.json", damaged(func(s *result.Summary) { s.Events[0].Formula = "$0/$1" })},
		"sums that do not fit":                {"regions.json", damaged(func(s *result.Summary) { s.TotalSums = result.Sums{s.Totals} })},
		"not a whole manifest":                {"stat_manifest_a.json", `{"wavecount":{"ver`},
		"a process is null":                   {"stat_manifest.json", `{"wavecount":{"version":1,"executions":[{"processes":[null]}]}}`},
		"the file is empty":                   {"counter_collection.csv", ""},
		"no column Dispatch_Id":               {"counter_collection.csv", "a,b\n"},
		`line 3: Counter_Value: "x"`:          {"counter_collection.csv", header + row(1, "k", "W", "1") + row(2, "k", "W", "x")},
		"line 2: the row has 2 cells":         {"counter_collection.csv", header + "1,1"},
		"line 2: the row names no counter":    {"counter_collection.csv", header + row(1, "Total", "", "5")},
		"a row is longer than 16 MiB":         {"counter_collection.csv", header + `"` + strings.Repeat("x\n", 9<<20)},
		"JSON of another kind":                {"regions.json", `["eu-west"]`},
		"has unfinished files":                {".counter_collection.csv.XY", ""},
	} {
		_, err := loadReport(folder(t, map[string]string{file[0]: file[1]}))
		assert.ErrorContains(t, err, want)
	}
}

func TestAHugeRegionFileIsNotRead(t *testing.T) {
	dir := folder(t, map[string]string{format.RegionsFile: ""})
	require.NoError(t, os.Truncate(filepath.Join(dir, format.RegionsFile), 1<<30+1))
	_, err := loadReport(dir)
	assert.ErrorContains(t, err, "larger than the limit")
}

func TestRowsAsSpreadsheetsSaveThem(t *testing.T) {
	clean := header + row(1, "k", "SQ_WAVES", "4") + row(2, "k", "SQ_WAVES", "50")
	wide := "\xff\xfe" + strings.Join(strings.Split(strings.ReplaceAll(clean, ",", "\t"), ""), "\x00") + "\x00"
	for _, text := range []string{
		strings.ReplaceAll(clean, ",", ";"), wide, strings.Replace(clean, header, strings.ToLower(header)+" \n", 1), clean + ",,,\n",
	} {
		r := load(t, map[string]string{format.RowsFile: text})
		assert.Equal(t, "2 map[SQ_WAVES:54] []", fmt.Sprint(r.Kernels[0].Launches, r.Kernels[0].Values, r.Notes))
	}
}

func TestWhatMayBeMissingIsTold(t *testing.T) {
	rows := header + row(1, "k", "SQ_WAVES", "4")
	dir := folder(t, map[string]string{format.RowsFile: rows[:len(rows)-2]})
	require.NoError(t, os.Symlink(folder(t, map[string]string{format.RowsFile: rows}), filepath.Join(dir, "rank_1")))
	r, err := loadReport(dir)
	require.NoError(t, err)
	assert.Regexp(t, "may have been cut short.*rank_1 is a link", strings.Join(r.Notes, " "))
}

func FuzzAnyFileIsRefusedOrHarmless(f *testing.F) {
	f.Add(true, header+row(1, "k\x1b", "SQ_WAVES", "1e308")+row(2, "k", "SQ_WAVES", "1e308")+row(2, "k", "R\a", "-1"))
	f.Add(true, "sep=;\r"+semicolons(row(1, "k", "FETCH_SIZE", "1.234"), row(2, "k", "FETCH_SIZE", "1,5E+11")))
	f.Add(false, papiFile)
	f.Add(false, papi6File(papi6Region("a", 2, 7), papi6Region("b", 1, 9)))
	f.Add(false, regionFile(f, process(waves, 1, named("\x1b"), rank(1), func(s *result.Summary) { s.Error = "\a" })))
	f.Add(false, regionFile(f, busyFor(10, 100)))
	f.Fuzz(func(t *testing.T, csv bool, contents string) {
		r, err := loadReport(folder(t, map[string]string{map[bool]string{true: format.RowsFile, false: format.RegionsFile}[csv]: contents}))
		if err != nil {
			return
		}
		shown := text(t, r, report.Options{}) + strings.Join(r.Notes, "")
		assert.False(t, strings.ContainsFunc(shown, func(c rune) bool { return c != '\n' && unicode.IsControl(c) }))
		assert.NoError(t, json.NewEncoder(io.Discard).Encode(r))
		if d, err := diff.CompareFolders(r, r, diff.Options{Time: true}); err == nil {
			assert.True(t, d.Passed)
			assert.NoError(t, d.Print(io.Discard))
		}
	})
}
