package pyenv

import (
	"cmp"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

var (
	interpreterName = regexp.MustCompile(`^python[\d.]*t?$`)
	// scriptInterpreter captures the Python in the first lines of a script. That is the word after
	// "#!" or after env. Where the path is too long for that, pip writes a line for the shell instead.
	scriptInterpreter = regexp.MustCompile(`^#!(?:/bin/sh\n'''exec' ["']?([^\n"']*python[\d.]*t?)["' ]|(?:[^\n]*[ \t])?(\S*python[\d.]*t?)\s)`)
)

// Interpreter returns the absolute path of the Python that a command line will run, or "" if it
// shows none. The Python, or a script of Python such as torchrun, may stand behind other programs
// such as env, numactl or mpirun.
func Interpreter(command []string) string {
	for i, word := range command {
		if filepath.Base(word) == "uv" && i+1 < len(command) && command[i+1] == "run" {
			if environment := findUpwards(cmp.Or(os.Getenv("UV_PROJECT_ENVIRONMENT"), ".venv")); environment != "" {
				return filepath.Join(environment, "bin", "python")
			}
		}
		path := findProgram(word)
		if path != "" && !interpreterName.MatchString(filepath.Base(path)) {
			path = findProgram(interpreterOfScript(path))
		}
		if path != "" {
			return path
		}
	}
	return ""
}

// findProgram returns the absolute path of a program, or "" if there is none.
func findProgram(name string) string {
	path, err := exec.LookPath(name)
	if err == nil || errors.Is(err, exec.ErrDot) { // The user's own PATH names the current folder.
		path, err = filepath.Abs(path)
	}
	if info, missing := os.Stat(path); err != nil || missing != nil || !info.Mode().IsRegular() {
		return ""
	}
	return behindShim(path)
}

func interpreterOfScript(path string) string {
	file, err := os.Open(path)
	if err != nil {
		return ""
	}
	defer file.Close()
	head, _ := io.ReadAll(io.LimitReader(file, 4<<10)) // What cannot be read names no Python.
	match := scriptInterpreter.FindSubmatch(head)
	if match == nil {
		return ""
	}
	return string(match[1]) + string(match[2])
}

// behindShim returns the program that one of pyenv's shims would run, and any other path as it is.
func behindShim(path string) string {
	root := filepath.Dir(filepath.Dir(path))
	if filepath.Base(filepath.Dir(path)) != "shims" {
		return path
	}
	versions := strings.ReplaceAll(os.Getenv("PYENV_VERSION"), ":", " ")
	if versions == "" {
		text, _ := os.ReadFile(cmp.Or(findUpwards(".python-version"), filepath.Join(root, "version")))
		versions = string(text)
	}
	for version := range strings.FieldsSeq(versions) {
		// A version such as 3.12 stands for an installed one that begins so.
		for _, pattern := range []string{version, version + ".*"} {
			if found := Glob(root, "versions/"+pattern+"/bin/"+filepath.Base(path)); found != nil {
				return found[len(found)-1]
			}
		}
	}
	return path
}

// findUpwards returns the path of the nearest file of a name in the working directory or above it.
func findUpwards(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	for dir, err := os.Getwd(); err == nil; dir = filepath.Dir(dir) {
		if _, missing := os.Stat(filepath.Join(dir, name)); missing == nil {
			return filepath.Join(dir, name)
		}
		if dir == filepath.Dir(dir) {
			break
		}
	}
	return ""
}
