//go:build unix

package test

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/moby/sys/atomicwriter"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/report"
)

// terminal writes to standard error where standard output is JSON, or may be a patch.
func (s *suite) terminal() report.Terminal {
	out := s.streams.Out
	patching := slices.ContainsFunc(s.reports.Reports, func(r *report.Report) bool {
		return r.Fix.NeedsPatch() || (s.flags.fixing && r.Spec.Workload.File == "-")
	})
	if *s.flags.format == cli.JSON || patching {
		out = s.streams.Err
	}
	return report.Terminal{Out: out, Colour: output.Palette(out), Width: output.Columns(out)}
}

// publish writes what programs read.
func (s *suite) publish() (err error) {
	if *s.flags.format == cli.JSON {
		err = s.reports.WriteJSON(s.streams.Out)
	} else {
		_, err = io.WriteString(s.streams.Out, s.reports.Patches())
	}
	return errors.Join(err, save("--junit", s.flags.junit, s.reports.WriteJUnit), save("--html", s.flags.html, s.reports.WriteHTML))
}

func save(flag, file string, write func(io.Writer) error) error {
	if file == "" {
		return nil
	}
	var content bytes.Buffer
	err := write(&content)
	if err == nil {
		err = writeWhole(file, content.Bytes())
	}
	if err != nil {
		return fmt.Errorf("%s: %w", flag, err)
	}
	return nil
}

// writeWhole never leaves half of a report in a file. A pipe or a device is just written to.
func writeWhole(file string, content []byte) error {
	const mode = 0o644 // a report is for others to read
	if info, err := os.Stat(file); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(file, content, mode)
	}
	if target, err := filepath.EvalSymlinks(file); err == nil {
		file = target
	}
	return atomicwriter.WriteFile(file, content, mode)
}
