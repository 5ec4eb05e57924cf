package result

import (
	"os"
	"strconv"
)

// launchers lists the variables that give a rank and the number of ranks. An
// inner launcher comes before those that may have started it: srun gives all of
// torchrun's workers on a node the same number.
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
