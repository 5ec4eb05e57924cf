// Package pyenv finds the folders in which pip and conda have installed a program's libraries. Many
// machines have CUPTI or ROCm only there, as a dependency of PyTorch or JAX.
//
// It only reads files. Asking Python itself would run the start-up code of every installed package.
package pyenv

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// Variable names the measured program's Python interpreter. `wavecount stat` sets it from its
// command, and a user sets it where the command does not show which Python it will run.
const Variable = "WAVECOUNT_PYTHON"

// Installation is where one Python's packages are.
type Installation struct {
	// Prefixes are folders with a bin and a lib. conda puts C libraries in that lib.
	Prefixes []string
	// Sites are the folders in which pip puts packages, in the order in which Python searches them.
	Sites []string
}

// Own returns the installation of the Python that [Variable] names. It is empty if there is none.
func Own() Installation {
	interpreter, err := exec.LookPath(os.Getenv(Variable))
	if err != nil {
		return Installation{}
	}
	return installationOf(interpreter)
}

// Others returns the installations that a program is likely to use if it has none of its own: the
// activated environments, and the Python on PATH.
func Others() (all []Installation) {
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if prefix := os.Getenv(variable); prefix != "" {
			all = append(all, installationOf(filepath.Join(prefix, "bin", "python")))
		}
	}
	if interpreter := Interpreter([]string{"python3"}); interpreter != "" {
		all = append(all, installationOf(interpreter))
	}
	return all
}

// maxLinks ends a loop of symbolic links.
const maxLinks = 40

// versionInName captures the version in a name such as python3.12.
var versionInName = regexp.MustCompile(`^python(3\.\d+)`)

// installationOf follows an interpreter's links as far as Python does. It stops at a virtual
// environment, whose interpreter is itself only a link to the one that it was made from.
func installationOf(interpreter string) (in Installation) {
	for _, dir := range filepath.SplitList(os.Getenv("PYTHONPATH")) {
		if filepath.IsAbs(dir) {
			in.Sites = append(in.Sites, dir)
		}
	}
	interpreter, _ = filepath.Abs(interpreter) // Without a working directory, nothing is found below.
	version := "3*"
	if target, err := filepath.EvalSymlinks(interpreter); err == nil {
		if match := versionInName.FindStringSubmatch(filepath.Base(target)); match != nil {
			version = match[1] + "*" // A build without the global lock has a "t" after its version.
		}
	}
	for range maxLinks {
		prefix := filepath.Dir(filepath.Dir(interpreter))
		if config, isVirtual := readConfig(prefix); isVirtual {
			in.addPrefix(prefix, version)
			if strings.EqualFold(config["include-system-site-packages"], "true") && config["home"] != "" {
				in.addBase(filepath.Dir(config["home"]), version)
			}
			return in
		}
		target, err := os.Readlink(interpreter)
		if err != nil {
			in.addBase(prefix, version)
			return in
		}
		if dir, err := filepath.EvalSymlinks(filepath.Dir(interpreter)); err == nil && !filepath.IsAbs(target) {
			target = filepath.Join(dir, target)
		}
		interpreter = target
	}
	return in
}

// readConfig returns the settings of the virtual environment in a folder, if it is one.
func readConfig(prefix string) (config map[string]string, isVirtual bool) {
	text, err := os.ReadFile(filepath.Join(prefix, "pyvenv.cfg"))
	config = map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, value, _ := strings.Cut(line, "=")
		config[strings.TrimSpace(key)] = strings.TrimSpace(value)
	}
	return config, err == nil
}

// addBase adds an installation that is not virtual, after the folder of `pip install --user`.
func (in *Installation) addBase(prefix, version string) {
	user := os.Getenv("PYTHONUSERBASE")
	if home, err := os.UserHomeDir(); user == "" && err == nil {
		user = filepath.Join(home, ".local")
	}
	if user != "" && os.Getenv("PYTHONNOUSERSITE") == "" {
		in.addSites(user, version)
	}
	// pip installs below /usr/local for the system's Python, which is in /usr.
	in.addSites(filepath.Join(prefix, "local"), version)
	in.addPrefix(prefix, version)
}

func (in *Installation) addPrefix(prefix, version string) {
	in.Prefixes = append(in.Prefixes, prefix)
	in.addSites(prefix, version)
}

func (in *Installation) addSites(prefix, version string) {
	for _, site := range Glob(prefix, "lib*/python"+version+"/*-packages") {
		// A virtual environment's lib64 is a link to its lib.
		if target, err := filepath.EvalSymlinks(site); err == nil && !slices.Contains(in.Sites, target) {
			in.Sites = append(in.Sites, target)
		}
	}
}

// Glob returns the paths below dir that match a pattern. The name of dir is no part of the pattern.
func Glob(dir, pattern string) []string {
	matches, _ := fs.Glob(os.DirFS(dir), pattern) // It fails only for a bad pattern.
	for i, match := range matches {
		matches[i] = filepath.Join(dir, match)
	}
	return matches
}
