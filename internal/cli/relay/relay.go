// Package relay is the relay command of sonde and sondelet.
package relay

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"os/signal"
	"runtime/debug"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/output/metrics"
	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "relay",
		Short: "Answer the kubelet's probes by probing the app: the sidecar that inject adds",
		Long: `Relay answers each of the kubelet's HTTP/1.1 probes with one attempt at the app,
which may be h2c or gRPC over TLS. sonde inject adds it to a manifest.

It reads its routes from SONDE_PROBERS, or else ISTIO_KUBE_APP_PROBERS, in
Istio's format, and dials only INSTANCE_IP. Besides those routes it serves
/livez, /healthz/ready and /metrics. It logs each attempt that does not succeed.`,
		Example: `  INSTANCE_IP=127.0.0.1 \
  SONDE_PROBERS='{"/app-health/web/readyz":{"httpGet":{"port":8080,"protocol":"HTTP2"}}}' \
  sonde relay`,
		ValidArgsFunction: cobra.NoFileCompletions,
	}
	listen := cmd.Flags().String("listen", ":"+strconv.Itoa(relay.DefaultPort), "`address` to listen on")
	format := cli.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return cli.Usage(cmd, fmt.Errorf("relay takes no arguments, and got %q", args[0]))
		}
		return run(cmd.Context(), &attemptLog{streams: streams, format: *format}, *listen)
	}
	return cmd
}

func run(ctx context.Context, log *attemptLog, address string) error {
	variable := relay.EnvProbers
	if os.Getenv(variable) == "" {
		variable = relay.EnvIstioProbers
	}
	config, err := relay.ParseConfig(os.Getenv(variable))
	if err != nil {
		return fmt.Errorf("%s: %w", variable, err)
	}
	// After the first signal, a second one ends the process.
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	context.AfterFunc(ctx, stop)

	l, port, err := listen(address)
	if err != nil {
		return err
	}
	defer l.Close()
	var counters metrics.Probes
	podLabels := metrics.Labels{Pod: os.Getenv(relay.EnvPodName), Namespace: os.Getenv(relay.EnvPodNamespace), UID: os.Getenv(relay.EnvPodUID)}
	r, err := relay.New(config, relay.Options{
		PodIP: os.Getenv(relay.EnvPodIP), Port: port, Metrics: &counters,
		OnAttempt: func(a relay.Attempt) {
			if a.Kind != 0 { // the kubelet does not count hooks either
				labels := podLabels
				labels.Container, labels.Kind = a.Container, a.Kind
				counters.Observe(labels, a.Outcome, a.Elapsed)
			}
			log.write(a)
		},
	})
	if err != nil {
		return err
	}
	for _, route := range slices.Sorted(maps.Keys(config)) {
		if host := config[route].Host(); host != "" {
			log.streams.Warn(fmt.Sprintf("entry %q: host %q is ignored", route, host), "the relay dials only "+relay.EnvPodIP)
		}
	}
	// By default Go keeps 4 MiB of garbage, a quarter of what the sidecar requests.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(40)
	}
	log.streams.Note("relaying %s on %s", text.Count(len(config), "route"), l.Addr())
	return r.Serve(ctx, l)
}

func listen(address string) (l *net.TCPListener, port int, err error) {
	addr, err := net.ResolveTCPAddr("tcp", address)
	if err == nil {
		l, err = net.ListenTCP("tcp", addr)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		err = op.Err
	}
	if err != nil {
		return nil, 0, text.Hint(fmt.Errorf("cannot listen on %q: %w", address, err), "give --listen a free address such as :%d; for an injected relay, sonde inject has --relay-port", relay.DefaultPort+1)
	}
	addr, _ = l.Addr().(*net.TCPAddr)
	return l, addr.Port, nil
}

// An attemptLog writes a line for each attempt that does not succeed.
type attemptLog struct {
	mu      sync.Mutex
	streams *cli.Streams
	format  cli.Format
}

func (l *attemptLog) write(a relay.Attempt) {
	if a.Outcome == probe.Success {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now().UTC()
	if l.format == cli.Text {
		fmt.Fprintf(l.streams.Err, "%s %s %s after %s: %s\n", now.Format(time.RFC3339), text.Clean(a.Route), a.Outcome, text.Seconds(a.Elapsed), a.Detail)
		return
	}
	// A log that cannot be written must not stop the probes.
	_ = output.NewJSONEncoder(l.streams.Out).Encode(struct {
		Time    time.Time     `json:"time"`
		Route   string        `json:"route"`
		Outcome probe.Outcome `json:"outcome"`
		Message string        `json:"message"`
		Seconds float64       `json:"seconds"`
	}{now, a.Route, a.Outcome, a.Detail, a.Elapsed.Seconds()})
}
