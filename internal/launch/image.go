//go:build unix

package launch

import (
	"context"
	"errors"

	"github.com/spf13/pflag"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/sandbox"
)

// imageFlags are the flags that apply only to images.
type imageFlags struct{}

func (*imageFlags) add(*pflag.FlagSet) {}

func (*imageFlags) names() []string { return nil }

func (*imageFlags) open(context.Context, *cli.Streams, *sandbox.Spec) (sandbox.Sandbox, error) {
	return nil, cli.Hint(errors.New("no container engine"), "run your app on this host with -- CMD…, or the manifest's commands with --local")
}
