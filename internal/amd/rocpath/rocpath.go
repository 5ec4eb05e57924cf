// Package rocpath says where to look for the files of ROCm, AMD's GPU software.
package rocpath

import (
	"os"
	"path/filepath"
	"slices"
)

// System returns the path of a file that belongs to the machine, such as /dev/kfd. Tests set
// WAVECOUNT_ROCM_SYSROOT to a folder that takes the place of /.
func System(path string) string {
	return filepath.Join(os.Getenv("WAVECOUNT_ROCM_SYSROOT"), path)
}

// Libraries returns the paths to try for a library that has one of the given names, best first. If
// beside is the path of another ROCm library, its folder comes first, because ROCm's libraries work
// only with those of their own release. The bare names come last, for the loader's own search.
func Libraries(beside string, names ...string) []string {
	first, _ := filepath.Split(beside)
	dirs := []string{first}
	for _, root := range []string{
		os.Getenv("PAPI_ROCP_SDK_ROOT"), os.Getenv("PAPI_ROCM_ROOT"), os.Getenv("ROCM_PATH"), System("/opt/rocm"),
	} {
		if root != "" {
			dirs = append(dirs, filepath.Join(root, "lib"))
		}
	}
	var paths []string
	for _, dir := range dirs {
		for _, name := range names {
			if path := filepath.Join(dir, name); dir != "" && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return append(paths, names...)
}
