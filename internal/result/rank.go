package result

import (
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/wavecount/wavecount/internal/text/safetext"
)

// launchers lists, for each launcher of parallel jobs, the variables that give a process's rank
// and the number of ranks. A launcher comes before those that may have started it. For example,
// torchrun comes before srun, which gives all of torchrun's workers on a node the same rank.
var launchers = [][2]string{
	{"RANK", "WORLD_SIZE"},
	{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
	{"ALPS_APP_PE", ""},
	{"PMI_RANK", "PMI_SIZE"},
	{"PMIX_RANK", ""},
	{"SLURM_PROCID", "SLURM_NTASKS"},
}

// Rank returns this process's rank in a parallel job, and the number of ranks
// or 0 if the launcher does not say. A job of one rank is not parallel.
func Rank() (rank, size int, ok bool) {
	for _, variables := range launchers {
		rank, err := strconv.Atoi(os.Getenv(variables[0]))
		if err != nil || rank < 0 {
			continue
		}
		size, err := strconv.Atoi(os.Getenv(variables[1]))
		if err != nil || size <= rank {
			size = 0
		}
		if size != 1 {
			return rank, size, true
		}
	}
	return 0, 0, false
}

// NewHeader describes this process, at the start of a job of its own.
func NewHeader() Header {
	// The host and the program only label the files, so a failure to learn them is no error.
	host, _ := os.Hostname()
	program, _ := os.Executable()
	h := Header{
		Version: Version, Job: NewName(), Start: time.Now(),
		Host: safetext.Clean(host), PID: os.Getpid(), Program: safetext.Clean(filepath.Base(program)),
	}
	if rank, size, ok := Rank(); ok {
		h.Rank, h.Ranks = &rank, size
	}
	return h
}
