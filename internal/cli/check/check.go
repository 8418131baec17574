// Package check is the check command of sonde and sondelet.
package check

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

const (
	// maxParallel keeps a long list of targets within the limit on descriptors.
	maxParallel = 64
	// retryPause is the time between attempts under --wait.
	retryPause = 200 * time.Millisecond
)

type options struct {
	timeout, wait time.Duration
	headers       []string
	tls           tlsFlags
	format        *cli.Format
	doctor        *doctor // nil with diagnosis off
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "check TARGET… [-- CMD…]",
		Short: "Probe an endpoint once, as the kubelet would, and say why it fails",
		Long: `Check probes each target as the kubelet would, right now.

Targets:
  http://HOST[:PORT][/PATH]     also https://, and h2c:// for HTTP/2 in clear text
  tcp://HOST:PORT
  grpc://HOST:PORT[/SERVICE]    also grpcs://, for TLS
  -- CMD…                       an exec probe, run on this machine

It exits 0 if every target passes, and 1 otherwise: never 2, which Docker
reserves in a HEALTHCHECK.`,
		Example: `  sonde check http://localhost:8080/healthz
  sonde check --wait 30s tcp://localhost:5432 grpc://[::1]:9000/shop.Cart
  sonde check -H 'Host: shop.example' https://localhost:8443/ready
  sonde check -- redis-cli ping`,
		Annotations:       map[string]string{cli.NeverExit2: ""},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := o.targets(cmd, args)
			if err != nil {
				return err
			}
			if o.doctor, err = newDoctor(cmd); err != nil {
				return err
			}
			return o.check(cmd.Context(), streams, targets)
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&o.timeout, "timeout", time.Second, "time limit of each attempt")
	flags.DurationVar(&o.wait, "wait", 0, "keep trying for this long, until the target passes")
	flags.StringArrayVarP(&o.headers, "header", "H", nil, "HTTP header, as 'Name: value' (repeatable)")
	flags.BoolVar(&o.tls.verify, "verify", false, "verify the server's certificate, which the kubelet never does")
	flags.StringVar(&o.tls.ca, "ca", "", "PEM `file` of CA certificates to trust; implies --verify")
	flags.StringVar(&o.tls.cert, "cert", "", "PEM `file` of a client certificate, which the kubelet never sends")
	flags.StringVar(&o.tls.key, "key", "", "PEM `file` of the client certificate's key")
	flags.StringVar(&o.tls.serverName, "server-name", "", "TLS server `name` to ask for and verify")
	cli.AddDiagnoseFlag(cmd)
	o.format = cli.FormatFlag(cmd)
	return cmd
}

func (o *options) targets(cmd *cobra.Command, args []string) ([]target, error) {
	switch {
	case len(args) == 0:
		return nil, text.Hint(errors.New("nothing to check"), targetForms)
	case o.timeout <= 0:
		return nil, text.Hint(fmt.Errorf("--timeout %v is not positive", o.timeout), "give a time such as 1s")
	case o.wait < 0:
		return nil, text.Hint(fmt.Errorf("--wait %v is negative", o.wait), "give a time such as 30s")
	}
	header, err := parseHeaders(o.headers)
	if err != nil {
		return nil, err
	}
	config, err := o.tls.config()
	if err != nil {
		return nil, err
	}
	urls, command := cli.SplitAtDash(cmd, args)
	var targets []target
	var errs []error
	for _, arg := range urls {
		t, err := parseTarget(arg, header, config)
		targets, errs = append(targets, t), append(errs, err)
	}
	if len(command) > 0 {
		execer := &spawn.Execer{}
		targets = append(targets, target{strings.Join(command, " "), &probe.Exec{Command: command, Start: execer.Exec}, execer.Strays})
	}
	return targets, errors.Join(errs...)
}

// check probes all the targets at once, and reports them in the order given.
func (o *options) check(ctx context.Context, streams *cli.Streams, targets []target) error {
	giveUp := time.Now().Add(o.wait)
	slots := make(chan struct{}, maxParallel)
	pending := make([]chan report, len(targets))
	for i, t := range targets {
		pending[i] = make(chan report, 1)
		go func() { pending[i] <- o.await(ctx, t, giveUp, slots) }()
	}
	var verdict error
	for _, each := range pending {
		r := <-each
		if !r.result.Outcome.Passed() {
			verdict = cli.ErrFailed
		}
		if err := r.write(streams.Out, *o.format); err != nil {
			return err
		}
	}
	return verdict
}

func (o *options) await(ctx context.Context, t target, giveUp time.Time, slots chan struct{}) report {
	r := report{target: t}
	for {
		slots <- struct{}{}
		r.result = t.prober.Probe(ctx, o.timeout)
		<-slots
		r.attempts++
		left := time.Until(giveUp)
		if r.result.Outcome.Passed() || left <= 0 || ctx.Err() != nil {
			slots <- struct{}{}
			r.hint = o.doctor.hint(ctx, r, o.timeout)
			<-slots
			return r
		}
		time.Sleep(min(left, retryPause))
	}
}
