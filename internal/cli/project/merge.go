package project

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/config"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/manifest"
)

// apply merges three layers: the file's top level, a workload's entry, and the
// command line. Each wins over those before it. It sets the flags of cmd, and
// returns its arguments.
func (p *project) apply(cmd *cobra.Command, args []string, workload config.Workload) ([]string, error) {
	paths, command := cli.SplitAtDash(cmd, args)
	if len(paths) == 0 && !p.cluster {
		var err error
		if paths, err = p.file.Inputs(); err != nil {
			return nil, err
		} else if len(paths) == 0 {
			return nil, text.Hint(fmt.Errorf("%s names no inputs", p.file.Path), "add a line such as inputs: [deploy], or name a path on the command line")
		}
	}
	settings := override(p.file.Settings, modeOf(workload.Settings), workload.Settings)
	settings = override(settings, typedMode(cmd), config.Settings{})

	var used []string
	var errs []error
	for _, flag := range settings.Flags {
		if p.applies(cmd, flag.Key) {
			shown, err := p.set(cmd, flag)
			used, errs = append(used, shown...), append(errs, err)
		}
	}
	startsPods := cmd.Name() == "run" || cmd.Name() == "test"
	dash := cmd.ArgsLenAtDash() >= 0
	if startsPods && settings.Command != nil {
		command, dash = p.file.CommandInDir(settings.Command), true
		words := []string{"--"}
		for _, word := range settings.Command {
			words = append(words, quote(word))
		}
		used = append(used, redact.Tail(strings.Join(words, " ")))
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	if startsPods && used != nil {
		p.streams.Note("%s adds%s: %s", p.file.Path, strings.TrimSuffix(" for "+workload.Name, " for "), strings.Join(used, " "))
	}
	if !dash {
		return paths, nil
	}
	// Parsing is the only way to tell pflag where "--" now stands.
	return slices.Concat(paths, command), cmd.Flags().Parse(slices.Concat(paths, []string{"--"}, command))
}

func (p *project) applies(cmd *cobra.Command, key *config.Key) bool {
	switch {
	case !slices.Contains(config.FlagsOf(cmd.Name()), key):
		return false
	case key.ChoosesInput() && (p.cluster || (p.policyOnly && key.Name != "exclude")):
		return false
	}
	return key.Adds || !cmd.Flags().Changed(key.Name)
}

// override returns the settings of base and top together. If top chooses where the
// app runs, as mode says, the settings of base for other modes are dropped.
func override(base config.Settings, mode config.Modes, top config.Settings) config.Settings {
	merged := config.Settings{Command: top.Command}
	if mode == 0 || (mode == config.AsLocal && base.Command != nil) { // --local also goes with a command
		merged.Command, mode = base.Command, 0
	}
	tops := slices.Clone(top.Flags)
	for _, flag := range base.Flags {
		i := slices.IndexFunc(tops, func(t config.Flag) bool { return t.Key == flag.Key })
		switch {
		case mode != 0 && flag.Modes != 0 && flag.Modes&mode == 0:
		case i < 0:
			merged.Flags = append(merged.Flags, flag)
		case flag.Adds:
			tops[i].Values = slices.Concat(flag.Values, tops[i].Values)
		}
	}
	merged.Flags = append(merged.Flags, tops...)
	return merged
}

// modeOf returns where the settings make the app run, or 0 if they do not say.
func modeOf(s config.Settings) config.Modes {
	values := map[string]string{}
	for _, flag := range s.Flags {
		for _, value := range flag.Values {
			values[flag.Name] = value.Text
		}
	}
	return mode(s.Command != nil, func(name string) string { return values[name] })
}

// typedMode is modeOf for the command line.
func typedMode(cmd *cobra.Command) config.Modes {
	return mode(cmd.ArgsLenAtDash() >= 0, func(name string) string { return strings.Join(valuesOf(cmd, name), ",") })
}

func mode(hasCommand bool, flag func(name string) string) config.Modes {
	switch {
	case flag("context") != "":
		return config.InCluster
	case hasCommand:
		return config.AsCommand
	case flag("attach") != "":
		return config.Attached
	case flag("local") == "true":
		return config.AsLocal
	case flag("image") != "":
		return config.InImages
	}
	return 0
}

// set gives cmd one flag from the file, and returns it as it may be printed.
func (p *project) set(cmd *cobra.Command, flag config.Flag) (shown []string, err error) {
	arguments, err := p.file.Arguments(flag)
	if err != nil {
		return nil, err
	}
	list, isList := cmd.Flag(flag.Name).Value.(pflag.SliceValue)
	typed := valuesOf(cmd, flag.Name)
	for i, argument := range arguments {
		if err := cmd.Flags().Set(flag.Name, argument); err != nil {
			return nil, &manifest.Error{Position: flag.Values[i].Position, Message: fmt.Sprintf("%s: %v", flag.Name, cmp.Or(errors.Unwrap(err), err)),
				Hint: fmt.Sprintf("it takes the same values as %s --%s", cmd.CommandPath(), flag.Name)}
		}
		value := flag.Values[i].Text
		if name, _, _ := strings.Cut(value, "="); flag.Secret {
			value = name + "=…"
		} else if request, err := traffic.ParseRequest(value); flag.Name == "request" && err == nil {
			value = request.String()
		} else if name, _, _ := strings.Cut(value, ":"); flag.Name == "header" {
			value = name
		}
		shown = append(shown, "--"+flag.Name+"="+quote(redact.Tail(value)))
	}
	if isList && typed != nil { // the last value wins, so the user's go last
		err = list.Replace(slices.Concat(list.GetSlice()[len(typed):], typed))
	}
	return shown, err
}

func quote(word string) string {
	if word == "" || strings.ContainsAny(word, " \t\n\"'") {
		return strconv.Quote(word)
	}
	return word
}
