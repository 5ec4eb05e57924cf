// Package rocpath says where to look for the files of ROCm, AMD's GPU software.
package rocpath

import (
	"os"
	"path/filepath"
	"slices"

	"github.com/wavecount/wavecount/internal/pyenv"
)

// System returns the path of a file that belongs to the machine, such as /dev/kfd. Tests set
// WAVECOUNT_ROCM_SYSROOT to a folder that takes the place of /.
func System(path string) string {
	return filepath.Join(os.Getenv("WAVECOUNT_ROCM_SYSROOT"), path)
}

// Libraries returns the paths to try for a library that has one of the given names, best first. If
// beside is the path of another ROCm library, its folder comes first, because ROCm's libraries work
// only with those of their own release. For the same reason, the ROCm of the measured program's
// Python comes before the machine's. The bare names are for the loader's own search.
func Libraries(beside string, names ...string) (paths []string) {
	add := func(dir string) {
		for _, name := range names {
			if path := filepath.Join(dir, name); !slices.Contains(paths, path) {
				paths = append(paths, path)
			}
		}
	}
	// Only the folders that have the library are added for a Python, to keep the list in an error short.
	addPython := func(python pyenv.Installation) {
		var roots []string
		for _, site := range python.Sites {
			roots = append(roots, filepath.Join(site, "_rocm_sdk_core")) // This is pip's rocm-sdk-core.
		}
		for _, root := range append(roots, python.Prefixes...) {
			if slices.ContainsFunc(names, func(name string) bool { return pyenv.Glob(root, "lib/"+name) != nil }) {
				add(filepath.Join(root, "lib"))
			}
		}
	}

	if dir, _ := filepath.Split(beside); dir != "" {
		add(dir)
	}
	for _, variable := range []string{"PAPI_ROCP_SDK_ROOT", "PAPI_ROCM_ROOT", "ROCM_PATH"} {
		if root := os.Getenv(variable); root != "" {
			add(filepath.Join(root, "lib"))
		}
	}
	addPython(pyenv.Own())
	add(System("/opt/rocm/lib"))
	add("")
	for _, python := range pyenv.Others() {
		addPython(python)
	}
	return paths
}
