package inject

import (
	"debug/elf"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const (
	libraryName     = "libwavecount.so"
	libraryVariable = "WAVECOUNT_LIB"
	howToBuild      = "build it in wavecount's source folder, with a C compiler installed:\n" +
		"  CGO_ENABLED=1 go build -buildmode=c-shared -o " + libraryName + " ./cmd/libwavecount\n" +
		"and put it beside wavecount, or name it in " + libraryVariable
)

// FindLibrary returns the absolute path of libwavecount: the file that
// WAVECOUNT_LIB names, or else one beside the running program or in ../lib.
func FindLibrary() (string, error) {
	places := []string{os.Getenv(libraryVariable)}
	if places[0] == "" {
		self, err := os.Executable()
		if err != nil {
			return "", fmt.Errorf("looking for %s: %w; name it in %s", libraryName, err, libraryVariable)
		}
		dir := filepath.Dir(self)
		places = []string{filepath.Join(dir, libraryName), filepath.Join(dir, "..", "lib", libraryName)}
	}
	for _, path := range places {
		switch err := checkLibrary(path); {
		case err == nil:
			return filepath.Abs(path)
		case !errors.Is(err, fs.ErrNotExist):
			return "", fmt.Errorf("%s cannot serve as %s: %w; %s", path, libraryName, err, howToBuild)
		}
	}
	return "", fmt.Errorf("there is no %s; %s", strings.Join(places, " or "), howToBuild)
}

// checkLibrary makes sure that a file is libwavecount. That matters because CUDA silently ignores
// a tool that it cannot load, and ROCm aborts the program.
func checkLibrary(path string) error {
	file, err := elf.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	symbols, err := file.DynamicSymbols()
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(symbols, func(s elf.Symbol) bool { return s.Name == "wavecountFinish" }) {
		return errors.New("it is some other file")
	}
	return nil
}
