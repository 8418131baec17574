//go:build unix

package podflags

import (
	"context"
	"fmt"

	"github.com/spf13/pflag"

	"github.com/sonde/sonde/internal/app/compose"
	"github.com/sonde/sonde/internal/plan"
)

// dependencyFlags correct or extend the choice of dependencies.
type dependencyFlags struct {
	with, without, external []string
	compose                 string
	// composeApp is the Compose service that is the app, if UseCompose named one.
	composeApp string
}

func (f *dependencyFlags) add(set *pflag.FlagSet) {
	set.StringSliceVar(&f.with, "with", nil, "start this Service or workload as a dependency, or run this Job first, by `NAME` (repeatable)")
	set.StringSliceVar(&f.without, "without", nil, "do not start this Service or workload, by `NAME` (repeatable)")
	set.StringArrayVar(&f.external, "dependency", nil, "use a dependency that already runs, as `NAME=HOST:PORT` (repeatable)")
	set.StringVar(&f.compose, "compose", "", "take dependencies from this Compose `file`")
}

func (*dependencyFlags) names() []string { return []string{"with", "without", "dependency", "compose"} }

// UseCompose takes dependencies from the Compose file in which the app is that
// service. A --compose that the user gave wins.
func (f *Flags) UseCompose(path, service string) {
	if f.dependencies.compose == "" || f.dependencies.compose == path {
		f.dependencies.compose, f.dependencies.composeApp = path, service
	}
}

// readCompose returns nil without --compose.
func (f *dependencyFlags) readCompose(ctx context.Context) (*compose.File, []plan.ComposeService, error) {
	if f.compose == "" {
		return nil, nil, nil
	}
	file, err := compose.Load(ctx, f.compose)
	if err != nil {
		return nil, nil, fmt.Errorf("--compose: %w", err)
	}
	var services []plan.ComposeService
	for _, name := range file.Services() {
		services = append(services, plan.ComposeService{
			Name: name, Aliases: file.Aliases(name), Ports: file.Ports(name), DependsOn: file.DependsOn(name), RunsOnce: file.RunsOnce(name),
		})
	}
	if len(services) == 0 {
		return nil, nil, fmt.Errorf("--compose: %s has no service that is enabled", f.compose)
	}
	return file, services, nil
}
