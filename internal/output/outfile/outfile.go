// Package outfile writes reports and baselines to the files that flags name.
//
// If the file's name is left out, as in "--junit *.yaml", the flag takes the first
// manifest for it. So a file is replaced only if it is empty, or if Sonde wrote it.
package outfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
)

// A Format is a kind of file that Sonde writes.
type Format struct {
	flag, name string
	// mark matches every file of this format, whichever release wrote it.
	mark *regexp.Regexp
}

// The formats.
var (
	Baseline = Format{"--write-baseline", "baseline", regexp.MustCompile(
		`(?m)^\x{FEFF}?(# Known findings of sonde lint|version: \d+\s+findings:\s+(\[\]|- \{?file: ))`)}
	// The second form is that of release 1c5eb92, which wrote no comment.
	JUnit = Format{"--junit", "JUnit report", regexp.MustCompile(`\A<\?xml [^>]*>\s+(<!-- Written by sonde test|` +
		`<testsuites [^>]*>\s+<testsuite [^>]*>\s+<testcase name="(start|latency|hang|outage|shutdown|rollout)" ` +
		`classname="[^"]*" file=)`)}
	HTML = Format{"--html", "page", regexp.MustCompile(`(?s)\A<!doctype html>.*<footer><small>sonde test `)}
)

// Check returns an error if Write would refuse the path. The empty path is valid.
func (f Format) Check(path string) error {
	refuse := func(reason string) error {
		return text.Hint(fmt.Errorf("%s %s: %s", f.flag, path, reason),
			"name a new file after %s, in a folder that exists", f.flag)
	}
	if folder, err := os.Stat(filepath.Dir(path)); err != nil || !folder.IsDir() {
		return refuse("there is no folder " + filepath.Dir(path))
	}
	info, err := os.Stat(path)
	switch {
	case path == "-" || (err == nil && info.IsDir()):
		return refuse("this is not a file")
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case !info.Mode().IsRegular(): // a pipe or a device holds nothing to lose
		return nil
	case info.Mode().Perm()&0o222 == 0:
		return refuse("the file is read-only")
	}
	old, err := os.ReadFile(path)
	if err == nil && len(old) > 0 && !f.mark.Match(old) {
		return refuse("the file is not a " + f.name + " that Sonde wrote, so it is not replaced")
	}
	return err
}

// Write never leaves a part of the content in a file.
func (f Format) Write(path string, content []byte) error {
	if err := f.Check(path); err != nil {
		return err
	}
	info, statErr := os.Stat(path)
	if statErr == nil && info.Mode().IsRegular() {
		return edit.ReplaceFile(path, content)
	}
	err := os.WriteFile(path, content, 0o666) //nolint:gosec // it is for others to read
	if err != nil && statErr != nil {
		_ = os.Remove(path) // it may not have been created
	}
	return err
}
