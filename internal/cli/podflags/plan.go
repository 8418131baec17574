//go:build unix

package podflags

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/app"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/host"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/source"
	"github.com/sonde/sonde/internal/text"
)

// A Run is a plan, the input that it came from, and the way to start it.
type Run struct {
	*plan.Plan
	Input *source.Input

	flags   *Flags
	command []string
	streams *cli.Streams
}

// Plan reads the input that args name, and applies the flags to it. It prints
// the plan's notes and warnings.
func (f *Flags) Plan(cmd *cobra.Command, args []string, streams *cli.Streams) (*Run, error) {
	files, command := cli.SplitAtDash(cmd, args)
	if len(files) == 0 {
		return nil, text.Hint(errors.New("no manifest was given"), "name a file, a folder, or - for standard input: %s deploy.yaml", cmd.CommandPath())
	}
	mode, modeErr := f.mode(cmd, command)
	overrides, envErr := f.variables()
	if err := errors.Join(modeErr, envErr, f.checkAttach()); err != nil {
		return nil, err
	}
	in := f.input.Load(cmd.Context(), files, streams)
	p, err := plan.New(in.Set, files, plan.Options{
		Mode: mode, Local: f.local, Workload: f.workload, Container: f.container, Skip: f.skipped,
		Images: f.images, Ports: f.ports, AllowHosts: f.allowHosts, Gates: f.gates, Overrides: overrides,
	})
	if p != nil {
		for _, note := range p.Notes {
			streams.Note("%s", note)
		}
		for _, warning := range p.Warnings {
			streams.Warn(warning.Error(), warning.Hint)
		}
	}
	if err != nil {
		return nil, err
	}
	return &Run{Plan: p, Input: in, flags: f, command: command, streams: streams}, nil
}

func (f *Flags) checkAttach() error {
	f.attach = strings.TrimSuffix(strings.TrimPrefix(f.attach, "["), "]")
	if _, err := netip.ParseAddr(f.attach); err == nil || !strings.ContainsAny(f.attach, ":/ ") {
		return nil
	}
	hint := "give a name or an address alone, such as localhost; ports come from the manifest"
	if _, port, err := net.SplitHostPort(f.attach); err == nil && !strings.Contains(port, "/") {
		hint += ", or from --port MANIFEST=" + port
	}
	return text.Hint(fmt.Errorf("--attach %q is not a host", f.attach), "%s", hint)
}

// Start opens the node on which the plan's pods run. The caller closes the App.
func (r *Run) Start(ctx context.Context) (*app.App, error) {
	n, err := r.openNode(ctx)
	if err != nil {
		return nil, err
	}
	return app.Start(ctx, n)
}

func (r *Run) openNode(ctx context.Context) (node.Node, error) {
	switch r.Mode {
	case plan.Images:
		return r.flags.image.open(ctx, r.streams)
	case plan.Attached:
		return host.Attach(r.flags.attach), nil
	default:
		return host.NewNode(host.Options{Command: r.command, IP: r.flags.podIP}), nil
	}
}
