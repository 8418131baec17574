// Package inject is the inject command of sonde.
package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/inject"
	"github.com/sonde/sonde/internal/output"
	"github.com/sonde/sonde/internal/relay"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

type options struct {
	inject.Options
	undo      bool
	resources string
	format    *cli.Format
}

// New returns the command.
func New(streams *cli.Streams) *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "inject FILE",
		Short: "Add a sidecar that gives any cluster h2c and gRPC-over-TLS probes",
		Long: `Inject prints a manifest with the relay added as a native sidecar, and with the
probes that need it pointed at it: those with httpGet.protocol: HTTP2 or
grpc.mode: TLS, which most clusters ignore. Every other byte stays as it is.

If the relay is down, the probes that go through it fail.`,
		Example: `  sonde inject deploy.yaml --relay-image registry.example/sondelet:1 | kubectl apply -f -
  helm template . | sonde inject - --relay-image registry.example/sondelet:1
  sonde inject --undo injected.yaml`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := o.check(cmd); err != nil {
				return err
			}
			name, err := fileName(cmd, streams, args)
			if err != nil {
				return err
			}
			return o.run(streams, name)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&o.Image, "relay-image", "", "`image` whose entry point is sondelet")
	flags.IntVar(&o.Port, "relay-port", 0, fmt.Sprintf("`port` for the relay to listen on (default %d)", relay.DefaultPort))
	flags.StringVar(&o.resources, "relay-resources", "", "the relay's requests and limits, as a `list` such as requests.cpu=50m,limits.memory=64Mi, or none")
	flags.BoolVar(&o.All, "all", false, "rewrite every HTTP, TCP and gRPC probe")
	flags.BoolVar(&o.Hooks, "hooks", false, "rewrite HTTP and TCP lifecycle hooks too")
	flags.BoolVar(&o.undo, "undo", false, "remove the relay, and give the original probes back")
	o.format = cli.FormatFlag(cmd)
	return cmd
}

func (o *options) check(cmd *cobra.Command) error {
	switch {
	case o.undo && (o.All || o.Hooks):
		return cli.Usage(cmd, errors.New("--undo takes neither --all nor --hooks: it undoes everything"))
	case o.undo && cmd.Flags().Changed("relay-resources"):
		return cli.Usage(cmd, errors.New("--undo does not take --relay-resources: it removes the relay"))
	case o.undo:
	case o.Image == "":
		return text.Hint(errors.New("--relay-image is missing"), "build Sonde's Dockerfile, push it where your cluster can pull, and name that image")
	case strings.ContainsFunc(o.Image, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) }):
		return text.Hint(fmt.Errorf("--relay-image %q is not an image's name", o.Image), "write one such as registry.example/sondelet:1")
	case cmd.Flags().Changed("relay-port") && (o.Port < 1024 || o.Port > 65535):
		return text.Hint(fmt.Errorf("--relay-port %d is not between 1024 and 65535", o.Port), "the relay has no privileges, so it cannot listen on a lower port")
	case cmd.Flags().Changed("relay-resources"):
		var err error
		if o.Resources, err = inject.ParseResources(o.resources); err != nil {
			return fmt.Errorf("--relay-resources: %w", err)
		}
	}
	return nil
}

// fileName defaults to standard input, because Helm gives a post-renderer no file name.
func fileName(cmd *cobra.Command, streams *cli.Streams, args []string) (string, error) {
	switch in, isFile := streams.In.(*os.File); {
	case len(args) == 1:
		return args[0], nil
	case len(args) > 1:
		return "", text.Hint(fmt.Errorf("inject takes one file, and got %d", len(args)), "run it once for each file")
	case isFile && term.IsTerminal(int(in.Fd())):
		return "", cli.Usage(cmd, errors.New("inject needs a file, or - for standard input"))
	}
	return "-", nil
}

func (o *options) run(streams *cli.Streams, name string) error {
	data, err := read(streams.In, name)
	if err != nil {
		return err
	}
	var result *inject.Result
	if o.undo {
		result, err = inject.Undo(name, data)
	} else {
		result, err = inject.Inject(name, data, o.Options)
	}
	if err != nil {
		return err
	}
	for _, warning := range result.Warnings {
		streams.Warn(warning.Error(), warning.Hint)
	}
	switch {
	case result.Relays > 0:
	case o.undo:
		streams.Note("no pod has a relay")
	case o.All:
		streams.Note("no relay was added: there is no HTTP, TCP or gRPC probe to rewrite")
	default:
		streams.Note("no relay was added: no probe has httpGet.protocol: HTTP2 or grpc.mode: TLS; --all rewrites the others")
	}
	if *o.format == cli.JSON {
		return writeJSON(streams.Out, result.Text)
	}
	_, err = streams.Out.Write(result.Text)
	return err
}

func read(in io.Reader, name string) (data []byte, err error) {
	if name != "-" {
		var file *os.File
		if file, err = os.Open(name); err == nil {
			defer file.Close()
			if info, err := file.Stat(); err == nil && info.Size() > yamldoc.MaxBytes {
				return nil, text.Hint(fmt.Errorf("%s: %w", name, yamldoc.TooLarge()), "%s", yamldoc.TooLarge().Hint)
			}
			in = file
		}
	}
	if err == nil {
		data, err = io.ReadAll(io.LimitReader(in, yamldoc.MaxBytes+1))
	}
	if failed, ok := errors.AsType[*fs.PathError](err); ok {
		err = text.Hint(fmt.Errorf("%s: %w", name, failed.Err), "name one file that you can read, or - for standard input")
	}
	return data, err
}

// writeJSON writes one object, or else a List, as kubectl does.
func writeJSON(w io.Writer, text []byte) error {
	file, err := edit.Open(text)
	if err != nil {
		return err
	}
	items := []json.RawMessage{}
	for doc := range file.Documents() {
		if item := file.Get(doc, nil); item != nil {
			items = append(items, item)
		}
	}
	encoder := output.NewJSONEncoder(w)
	encoder.SetIndent("", "  ")
	if len(items) == 1 {
		return encoder.Encode(items[0])
	}
	return encoder.Encode(map[string]any{"apiVersion": "v1", "kind": "List", "items": items})
}
