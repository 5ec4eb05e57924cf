package result_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/result/diff"
	"github.com/wavecount/wavecount/internal/result/format"
	"github.com/wavecount/wavecount/internal/result/report"
)

// shape is a kind of file that can be made in any size.
type shape struct {
	name, file string
	// size is the larger of the two sizes that the benchmark compares.
	size int
	text func(n int) string
}

func repeat(n int, part func(i int) string) (parts []string) {
	for i := range n {
		parts = append(parts, part(i))
	}
	return parts
}

func rowsOf(part func(i int) string) func(int) string {
	return func(n int) string { return header + strings.Join(repeat(n, part), "") }
}

func twoCounters(i int, kernel string) string {
	return row(i, kernel, "SQ_WAVES", "16384") + row(i, kernel, "FETCH_SIZE", "8192.500000")
}

var shapes = []shape{
	{"100 kernels", format.RowsFile, 500_000, rowsOf(func(i int) string { return twoCounters(i, fmt.Sprint("k", i%100)) })},
	{"a kernel for each launch", format.RowsFile, 100_000, rowsOf(func(i int) string { return twoCounters(i, fmt.Sprint("k", i)) })},
	{"a counter for each kernel", format.RowsFile, 4000, rowsOf(func(i int) string { return row(i, fmt.Sprint("k", i), fmt.Sprint("SQ_", i), "4") })},
	{"a process for each launch", format.RowsFile, 20_000, rowsOf(func(i int) string {
		return strings.ReplaceAll(twoCounters(1, "k"), ",9,9,", fmt.Sprintf(",%d,9,", i))
	})},
	{"an event for each region", "rank_0.json", 4000, func(n int) string {
		return `{"threads":{"0":{"regions":{` + strings.Join(repeat(n, func(i int) string {
			return fmt.Sprintf(`"%d":{"name":"r%[1]d","parent_region_id":"-1","real_time_nsec":"5","PAPI_%[1]d":"4"}`, i)
		}), ",") + `}}}}`
	}},
}

func (s shape) write(tb testing.TB, n int) string {
	dir := tb.TempDir()
	require.NoError(tb, os.WriteFile(filepath.Join(dir, s.file), []byte(s.text(n)), 0o600))
	return dir
}

// cost reads a folder, prints all of it, and compares it with itself.
func cost(tb testing.TB, dir string) (seconds, allocated float64) {
	var before, after runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&before)
	start := time.Now()
	r, err := loadReport(dir)
	require.NoError(tb, err)
	_, err = r.Text(report.Options{})
	require.NoError(tb, err)
	_, err = diff.CompareFolders(r, r, diff.Options{})
	require.Equal(tb, r.Incomplete, err != nil, err)
	seconds = time.Since(start).Seconds()
	runtime.ReadMemStats(&after)
	return seconds, float64(after.TotalAlloc - before.TotalAlloc)
}

// Four times the input would take sixteen times the memory if a table had a cell for every pair.
func TestMemoryGrowsWithTheInput(t *testing.T) {
	for _, s := range shapes {
		_, small := cost(t, s.write(t, 250))
		_, large := cost(t, s.write(t, 1000))
		assert.Less(t, large/small, 6.0, s.name)
	}
}

// BenchmarkGrowth gives the cost of each shape as a multiple of the cost at a tenth of its size.
func BenchmarkGrowth(b *testing.B) {
	for _, s := range shapes {
		b.Run(s.name, func(b *testing.B) {
			dirs := [2]string{s.write(b, s.size/10), s.write(b, s.size)}
			var seconds, allocated [2]float64
			for b.Loop() {
				for i, dir := range dirs {
					elapsed, bytes := cost(b, dir)
					seconds[i], allocated[i] = seconds[i]+elapsed, allocated[i]+bytes
				}
			}
			b.ReportMetric(seconds[1]/seconds[0], "time-ratio")
			b.ReportMetric(allocated[1]/allocated[0], "allocated-ratio")
		})
	}
}
