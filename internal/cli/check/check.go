// Package check is the check command of sonde and sondelet.
package check

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/diagnose"
	"github.com/sonde/sonde/internal/node/spawn"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/probe"
)

const (
	// maxParallel keeps a long list of targets within the limit on descriptors.
	maxParallel = 64
	// retryPause is the time between attempts under --wait.
	retryPause = 200 * time.Millisecond
)

type options struct {
	timeout, wait            time.Duration
	headerFlags              headerFlags
	tlsFlags                 tlsFlags
	unixSocket               string
	expectStatus, expectBody string
	format                   *cli.Format

	// These are made from the flags.
	header    http.Header
	redactor  *redact.Redactor
	tlsConfig *tls.Config
	expect    expectation
	diagnose  bool
	machine   diagnose.Machine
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

It exits 0 if every target passes, and 1 otherwise. It never exits 2, because
Docker reserves that code in a HEALTHCHECK.`,
		Example: `  sonde check http://localhost:8080/healthz
  sonde check --wait 30s tcp://localhost:5432 grpc://[::1]:9000/shop.Cart
  sonde check -H 'Host: shop.example' https://localhost:8443/ready
  sonde check --unix-socket /run/app.sock --expect-body '"status":"UP"' http://localhost/health
  sonde check --header-from 'Authorization: Bearer env:TOKEN' grpc://localhost:9000
  sonde check -- redis-cli ping`,
		Annotations:       map[string]string{cli.NeverExit2: ""},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := o.targets(cmd, args)
			if err != nil {
				return err
			}
			if err := checkFlagsApply(cmd, streams, targets); err != nil {
				return err
			}
			if o.diagnose, err = cli.DiagnoseEnabled(cmd); err != nil {
				return err
			}
			return o.check(cmd.Context(), streams, targets)
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&o.timeout, "timeout", time.Second, "time limit of each attempt")
	flags.DurationVar(&o.wait, "wait", 0, "keep trying for this long, until the target passes")
	flags.StringArrayVarP(&o.headerFlags.literal, "header", "H", nil, "HTTP header or gRPC metadata, as 'Name: value' (repeatable)")
	flags.StringArrayVar(&o.headerFlags.fromSource, "header-from", nil, "`header` whose value ends in env:VARIABLE or file:PATH, as 'Authorization: Bearer env:TOKEN' (repeatable)")
	flags.StringVar(&o.headerFlags.basicAuth, "basic-auth", "", "`credentials`, as USER:env:VARIABLE or USER:file:PATH")
	flags.StringVar(&o.expectStatus, "expect-status", "", "pass only on the HTTP statuses in this `list`, such as 200,401-403,3xx")
	flags.StringVar(&o.expectBody, "expect-body", "", "pass only if this `regexp` matches the HTTP body or the command's output")
	flags.StringVar(&o.unixSocket, "unix-socket", "", "connect to the Unix socket at this `path`, and not to the target's host and port")
	flags.BoolVar(&o.tlsFlags.verify, "verify", false, "verify the server's certificate, which the kubelet never does")
	flags.StringVar(&o.tlsFlags.ca, "ca", "", "PEM `file` of CA certificates to trust; implies --verify")
	flags.StringVar(&o.tlsFlags.cert, "cert", "", "PEM `file` of a client certificate, which the kubelet never sends")
	flags.StringVar(&o.tlsFlags.key, "key", "", "PEM `file` of the client certificate's key")
	flags.StringVar(&o.tlsFlags.serverName, "server-name", "", "TLS server `name` to ask for and verify")
	cli.AddDiagnoseFlag(cmd)
	o.format = cli.FormatFlag(cmd)
	return cmd
}

// targets checks the flags, and returns a target for each argument.
func (o *options) targets(cmd *cobra.Command, args []string) ([]*target, error) {
	switch {
	case len(args) == 0:
		return nil, text.Hint(errors.New("nothing to check"), targetForms)
	case o.timeout <= 0:
		return nil, text.Hint(fmt.Errorf("--timeout %v is not positive", o.timeout), "give a time such as 1s")
	case o.wait < 0:
		return nil, text.Hint(fmt.Errorf("--wait %v is negative", o.wait), "give a time such as 30s")
	case o.unixSocket == "" && cmd.Flags().Changed("unix-socket"):
		return nil, text.Hint(errors.New("--unix-socket is empty"), "give the socket's path")
	}
	var err error
	if o.header, o.redactor, err = o.headerFlags.build(redact.Credentials(strings.Join(args, " "))); err != nil {
		return nil, err
	}
	if o.tlsConfig, err = o.tlsFlags.config(); err != nil {
		return nil, err
	}
	var errs []error
	if cmd.Flags().Changed("expect-status") {
		errs = append(errs, o.expect.parseStatuses(o.expectStatus))
	}
	if cmd.Flags().Changed("expect-body") {
		errs = append(errs, o.expect.parseBody(o.expectBody))
	}
	urls, command := cli.SplitAtDash(cmd, args)
	var targets []*target
	for _, arg := range urls {
		t, err := o.parseTarget(arg)
		targets, errs = append(targets, t), append(errs, err)
	}
	if len(command) > 0 {
		execer := &spawn.Execer{}
		targets = append(targets, &target{name: redact.Tail(strings.Join(command, " ")),
			prober: &probe.Exec{Command: command, Start: execer.Exec}, strays: execer.Strays})
	}
	return targets, errors.Join(errs...)
}

// checkFlagsApply reports each flag that applies to none of the targets. For an
// expectation that is an error, because a pass would claim more than was checked.
func checkFlagsApply(cmd *cobra.Command, streams *cli.Streams, targets []*target) error {
	for _, group := range []struct {
		flags     []string
		appliesTo func(*target) bool
		targets   string
	}{
		{[]string{"expect-status"}, (*target).isHTTP, "http://, https:// and h2c:// targets"},
		{[]string{"expect-body"}, (*target).hasBody, "http://, https:// and h2c:// targets, and to a command"},
		{[]string{"header", "header-from", "basic-auth"}, (*target).sendsHeaders, "HTTP and gRPC targets"},
		{[]string{"verify", "ca", "cert", "server-name"}, (*target).canUseTLS, "HTTP and grpcs:// targets"},
		{[]string{"unix-socket"}, (*target).dials, "HTTP, gRPC and tcp:// targets"},
	} {
		for _, flag := range group.flags {
			switch {
			case !cmd.Flags().Changed(flag) || slices.ContainsFunc(targets, group.appliesTo):
			case strings.HasPrefix(flag, "expect-"):
				return text.Hint(fmt.Errorf("--%s applies to none of the targets", flag), "it applies only to %s", group.targets)
			default:
				streams.Note("--%s has no effect: it applies only to %s", flag, group.targets)
			}
		}
	}
	return nil
}

// check probes all the targets at once, and reports them in the order given.
func (o *options) check(ctx context.Context, streams *cli.Streams, targets []*target) error {
	deadline := time.Now().Add(o.wait)
	slots := make(chan struct{}, maxParallel)
	pending := make([]chan report, len(targets))
	for i, t := range targets {
		pending[i] = make(chan report, 1)
		run := func() { pending[i] <- o.probeUntil(ctx, t, deadline, slots) }
		if len(targets) == 1 {
			run() // a new goroutine would have to grow its stack first, which is slow in a new process
		} else {
			go run()
		}
	}
	var verdict error
	for _, each := range pending {
		r := <-each
		if !r.result.Outcome.Passed() {
			verdict = cli.ErrFailed
		}
		if err := r.redacted(o.redactor).write(streams.Out, *o.format); err != nil {
			return err
		}
	}
	return verdict
}

// probeUntil makes at least one attempt, and more until one passes or the deadline is reached.
func (o *options) probeUntil(ctx context.Context, t *target, deadline time.Time, slots chan struct{}) report {
	r := report{target: *t}
	for {
		slots <- struct{}{}
		result, body := t.attempt(ctx, o.timeout)
		r.result = o.expect.judge(t, result, body)
		r.attempts++
		left := time.Until(deadline)
		last := r.result.Outcome.Passed() || left <= 0 || ctx.Err() != nil
		// A hint explains the kubelet's outcome, so it would mislead if an expectation changed that.
		if last && o.diagnose && r.result.Outcome == result.Outcome {
			r.hint = o.hint(ctx, t, result)
		}
		<-slots
		if last {
			return r
		}
		time.Sleep(min(left, retryPause))
	}
}
