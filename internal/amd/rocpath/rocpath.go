// Package rocpath says where ROCm's files are looked for.
package rocpath

import (
	"os"
	"path/filepath"
	"slices"
)

// System returns the path of a file that belongs to the machine, such as
// /dev/kfd. WAVECOUNT_ROCM_SYSROOT puts another folder in the place of /.
func System(path string) string {
	return filepath.Join(os.Getenv("WAVECOUNT_ROCM_SYSROOT"), path)
}

// Libraries returns the candidates for a library, the most specific first. They
// end with the bare names, for the loader's own search.
func Libraries(names ...string) []string {
	var paths []string
	for _, root := range []string{
		os.Getenv("PAPI_ROCP_SDK_ROOT"), os.Getenv("PAPI_ROCM_ROOT"), os.Getenv("ROCM_PATH"), System("/opt/rocm"),
	} {
		for _, name := range names {
			if path := filepath.Join(root, "lib", name); root != "" && !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	return append(paths, names...)
}

// Beside returns the candidates for a library in the folder of another, and then
// all the rest. ROCm's libraries work only with those of their own release.
func Beside(other string, names ...string) []string {
	var paths []string
	if dir, _ := filepath.Split(other); dir != "" {
		for _, name := range names {
			paths = append(paths, filepath.Join(dir, name))
		}
	}
	for _, path := range Libraries(names...) {
		if !slices.Contains(paths, path) {
			paths = append(paths, path)
		}
	}
	return paths
}
