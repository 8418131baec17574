//go:build unix

package test

import (
	"bytes"
	"errors"
	"io"
	"os"
	"slices"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/outfile"
	"github.com/sonde/sonde/internal/output/report"
)

// terminal writes to standard error where standard output is for a program, or may be a patch.
func (s *suite) terminal() report.Terminal {
	out := s.streams.Out
	patching := slices.ContainsFunc(s.reports.Reports, func(r *report.Report) bool {
		return r.Fix.NeedsPatch() || (s.flags.fixing && r.Spec.Workload.File == "-")
	})
	if *s.flags.format != cli.Text || patching {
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
	if *s.flags.format == formatGitHub {
		s.reports.WriteAnnotations(s.streams.Out)
		err = errors.Join(err, s.addToJobSummary())
	}
	return errors.Join(err,
		save(outfile.JUnit, s.flags.junit, s.reports.WriteJUnit), save(outfile.HTML, s.flags.html, s.reports.WriteHTML))
}

func (s *suite) addToJobSummary() error {
	name := os.Getenv("GITHUB_STEP_SUMMARY")
	if name == "" {
		return nil
	}
	file, err := os.OpenFile(name, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(s.reports.WriteMarkdown(file), file.Close())
}

func save(format outfile.Format, file string, write func(io.Writer) error) error {
	if file == "" {
		return nil
	}
	var content bytes.Buffer
	if err := write(&content); err != nil {
		return err
	}
	return format.Write(file, content.Bytes())
}
