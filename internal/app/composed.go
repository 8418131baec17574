//go:build unix

package app

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sonde/sonde/internal/app/compose"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/plan"
	"github.com/sonde/sonde/internal/text"
)

const (
	// inspectLimit bounds a question to the engine about Compose's containers.
	inspectLimit = 15 * time.Second
	// impliedListenLimit replaces listenLimit for a service that the app does not name.
	impliedListenLimit = 15 * time.Second
)

// startComposed starts the dependencies that come from the Compose file. The user
// named the file, so any failure is an error.
func (a *App) startComposed(ctx context.Context, composed []*dependency) error {
	if len(composed) == 0 {
		return nil
	}
	var wanted []string
	for _, d := range composed {
		wanted = append(wanted, d.ComposeService)
	}
	project, err := compose.NewProject(ctx)
	if err != nil {
		return err
	}
	a.OnClose(project.Close)
	if err := a.upComposed(ctx, project, wanted); err != nil {
		hint := "to see why, start the services yourself with docker compose up; --without NAME leaves one out"
		if !a.options.AllowNetwork {
			hint += "; if one needs a host outside the run, name that with --dependency, or pass --allow-network"
		}
		return text.Hint(fmt.Errorf("--compose: %w", err), "%s", cmp.Or(text.HintOf(err), hint))
	}
	for _, d := range composed {
		if d.RunsOnce() {
			d.settle()
		}
	}
	if composed = slices.DeleteFunc(composed, (*dependency).RunsOnce); len(composed) == 0 {
		return nil
	}
	containers, err := project.Containers(ctx)
	if err != nil {
		return fmt.Errorf("--compose: %w", err)
	}
	for _, d := range composed {
		if containers[d.ComposeService].IP == "" && !d.Implied {
			return d.CannotRun(text.Hint(errors.New("the service has exited, or has no network of its own"),
				"run it yourself, and name it with --dependency %s=HOST:PORT", d.Name))
		}
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, d := range composed {
		group.Go(func() error { return a.connectComposed(ctx, d, project, containers[d.ComposeService]) })
	}
	return group.Wait()
}

func (a *App) upComposed(ctx context.Context, project *compose.Project, wanted []string) error {
	o := a.options
	options := compose.Options{
		Wanted: wanted, Skip: slices.DeleteFunc(o.Compose.Services(), o.Plan.MayCompose),
		AllowPrivileged: o.AllowPrivileged, AllowNetwork: o.AllowNetwork,
	}
	if err := project.Create(ctx, o.Compose, options, o.Engine); err != nil {
		return err
	}
	leave, err := o.Engine.Join(ctx, project.Network(), a.externalForwards())
	if err != nil {
		return err
	}
	a.OnClose(leave)
	return project.Up(ctx, o.Compose, wanted)
}

// externalForwards lets Compose services reach what --dependency names. All those names
// share one address, so a dependency is left out if an earlier one has one of its ports.
func (a *App) externalForwards() node.Forwards {
	dialer := &net.Dialer{Timeout: dialLimit}
	forwards := node.Forwards{Ports: map[int]node.Backend{}}
	for _, d := range a.options.Plan.Dependencies {
		if d.Kind != plan.External {
			continue
		}
		route := d.Routes[0]
		taken := func(port int) bool { return forwards.Ports[port].Dial != nil }
		if slices.ContainsFunc(slices.Collect(maps.Keys(route.Ports)), taken) {
			a.options.Note("Compose services cannot reach " + d.Name + ", because an earlier --dependency has the same port")
			continue
		}
		forwards.Hosts = append(forwards.Hosts, d.Name)
		for port, target := range route.Ports {
			forwards.Ports[port] = node.Backend{Address: location{}.address(target), Dial: dialer.DialContext}
		}
	}
	return forwards
}

func (a *App) connectComposed(ctx context.Context, d *dependency, project *compose.Project, started compose.Container) error {
	defer d.settle()
	d.Routes[0].Open(started.Ports...)
	at := location{node: a.options.Engine, ip: started.IP, dial: a.options.Engine.Dial}
	switch hasPort := len(d.Routes[0].Ports) > 0 && started.IP != ""; {
	case !hasPort && d.Implied:
		d.Routes = nil
		return nil
	case !hasPort:
		return d.CannotRun(text.Hint(errors.New("its port is not known"), "add expose: [PORT] to the service in the Compose file"))
	case d.Implied:
		// It may be a worker whose image exposes a port that it never opens.
		short, cancel := context.WithTimeout(ctx, impliedListenLimit)
		defer cancel()
		_ = d.awaitListening(short, at)
		// It may also be a seed that runs in the database's image, and has ended by now.
		if now, err := project.Containers(ctx); err == nil && now[d.ComposeService].Completed {
			d.Routes = nil
			return nil
		}
	default:
		if err := d.awaitListening(ctx, at); err != nil {
			return d.CannotRun(text.Hint(err, "%s", d.troubleHint()))
		}
	}
	d.inspect = func(since time.Time) string {
		ctx, cancel := context.WithTimeout(context.Background(), inspectLimit)
		defer cancel()
		containers, err := project.Containers(ctx)
		switch now := containers[d.ComposeService]; {
		case err != nil:
			return "could not be checked (" + err.Error() + ")"
		case now.Completed && d.Implied:
		case !now.Running:
			return "stopped"
		case now.Unhealthy:
			return "is unhealthy"
		case now.IP != started.IP, !now.StartedAt.Equal(started.StartedAt) && now.StartedAt.After(since):
			return "restarted"
		}
		return ""
	}
	d.update(func() { d.location, d.ready = at, true })
	return nil
}
