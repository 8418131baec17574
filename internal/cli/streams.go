package cli

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// Streams are a command's standard input, output and error.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
	// Redactor is applied to errors, warnings and notes. A command sets it once it has
	// read its input.
	Redactor *redact.Redactor
	// Guard, if set, runs each write of an error, a warning or a note. A command that
	// writes from several goroutines sets it, to keep their lines apart.
	Guard func(write func())
}

// Standard returns the streams of this process.
func Standard() *Streams { return &Streams{In: os.Stdin, Out: os.Stdout, Err: os.Stderr} }

// Format is a value of the -o flag.
type Format string

// The formats that every command with -o has.
const (
	Text Format = "text"
	JSON Format = "json"
)

// FormatFlag adds -o to cmd, for text, JSON and any further formats.
func FormatFlag(cmd *cobra.Command, further ...Format) *Format {
	flag := &formatFlag{value: Text, names: []string{string(Text), string(JSON)}}
	for _, format := range further {
		flag.names = append(flag.names, string(format))
	}
	cmd.Flags().VarP(flag, "output", "o", "output format: "+strings.Join(flag.names, ", "))
	// This fails only for a flag that does not exist.
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(flag.names, cobra.ShellCompDirectiveNoFileComp))
	return &flag.value
}

type formatFlag struct {
	value Format
	names []string
}

func (f *formatFlag) String() string { return string(f.value) }
func (f *formatFlag) Type() string   { return "format" }

func (f *formatFlag) Set(name string) error {
	if !slices.Contains(f.names, name) {
		return fmt.Errorf("the formats are %s", text.List(f.names))
	}
	f.value = Format(name)
	return nil
}
