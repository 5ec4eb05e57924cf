//go:build unix

package pyenv_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/wavecount/wavecount/internal/pyenv"
)

// machine makes a folder with several Pythons, and makes it the working directory and the home.
// In the files' texts, $ stands for that folder, and a leading -> makes a link.
func machine(t *testing.T) string {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	require.NoError(t, err)
	root = filepath.Join(root, "odd[name]")
	for name, text := range map[string]string{
		"usr/bin/python3.12": "", "usr/bin/python3": "->python3.12", "usr/bin/env": "", "usr/bin/uv": "",
		"usr/local/lib/python3.12/dist-packages/x": "", "usr/local/lib/python3.9/dist-packages/x": "",
		".local/lib/python3.12/site-packages/x": "",

		".venv/bin/python": "->$/usr/bin/python3", ".venv/pyvenv.cfg": "home = $/usr/bin\ninclude-system-site-packages = false\n",
		".venv/lib/python3.12/site-packages/x": "", ".venv/lib64": "->lib",
		".venv/bin/torchrun": "#!$/.venv/bin/python\n", ".venv/bin/long": "#!/bin/sh\n'''exec' \"$/.venv/bin/python\" \"$0\"\n",
		"open/bin/python": "->$/usr/bin/python3", "open/pyvenv.cfg": "home = $/usr/bin\ninclude-system-site-packages = true\n",
		"conda/bin/python3.10": "", "conda/bin/python": "->python3.10", "conda/lib/python3.10/site-packages/x": "",
		"pyenv/shims/python": "#!/usr/bin/env bash\n", "pyenv/version": "3.11\n", "pyenv/versions/3.11.7/bin/python": "",
		"train.py": "#!/usr/bin/env -S python3 -u\n", "run.sh": "#!/bin/sh\npython train.py\n",
	} {
		path, text := filepath.Join(root, name), strings.ReplaceAll(text, "$/", root+"/")
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o700))
		if target, isLink := strings.CutPrefix(text, "->"); isLink {
			require.NoError(t, os.Symlink(target, path))
		} else {
			require.NoError(t, os.WriteFile(path, []byte(text), 0o700))
		}
	}
	for _, variable := range []string{"PYTHONPATH", "PYTHONUSERBASE", "PYTHONNOUSERSITE", "PYENV_VERSION", "UV_PROJECT_ENVIRONMENT", "VIRTUAL_ENV", "CONDA_PREFIX"} {
		t.Setenv(variable, "")
	}
	t.Setenv("HOME", root)
	t.Setenv("PATH", filepath.Join(root, "usr/bin"))
	t.Chdir(root)
	return root + "/"
}

func TestTheInterpreterOfACommand(t *testing.T) {
	root := machine(t)
	for command, want := range map[string]string{
		"python3 train.py":               "usr/bin/python3",
		".venv/bin/python train.py":      ".venv/bin/python",
		"env A=1 conda/bin/python -m x":  "conda/bin/python",
		".venv/bin/torchrun ./train.py":  ".venv/bin/python",
		".venv/bin/long":                 ".venv/bin/python",
		"./train.py":                     "usr/bin/python3",
		"uv run python3 train.py":        ".venv/bin/python",
		"pyenv/shims/python train.py":    "pyenv/versions/3.11.7/bin/python",
		"./run.sh":                       "",
		"./missing python-of-some-sort ": "",
	} {
		assert.Equal(t, want, strings.TrimPrefix(pyenv.Interpreter(strings.Fields(command)), root), command)
	}
}

func TestWhereAnInterpreterHasItsPackages(t *testing.T) {
	root := machine(t)
	const system = ".local/lib/python3.12/site-packages usr/local/lib/python3.12/dist-packages"
	for interpreter, want := range map[string][2]string{
		".venv/bin/python": {".venv", ".venv/lib/python3.12/site-packages"},
		"open/bin/python":  {"open usr", system},
		"python3":          {"usr", system},
		"conda/bin/python": {"conda", "conda/lib/python3.10/site-packages"},
		"":                 {},
	} {
		t.Setenv(pyenv.Variable, interpreter)
		relative := func(paths []string) string { return strings.ReplaceAll(strings.Join(paths, " "), root, "") }
		assert.Equal(t, want, [2]string{relative(pyenv.Own().Prefixes), relative(pyenv.Own().Sites)}, interpreter)
	}
	t.Setenv("VIRTUAL_ENV", root+".venv")
	others := pyenv.Others()
	require.Len(t, others, 2)
	assert.Equal(t, []string{root + ".venv", root + "usr"}, append(others[0].Prefixes, others[1].Prefixes...))
}
