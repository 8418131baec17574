package docker

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"
)

// The labels on all that Sonde creates.
const (
	runLabel  = "sonde.run"
	roleLabel = "sonde.role"
)

// A role is what a container or a volume is for.
type role string

const (
	roleHolder  role = "holder"
	roleProber  role = "prober"
	roleWatcher role = "watcher"
	roleLoader  role = "loader"
	roleApp     role = "app"
	roleVolume  role = "volume"
)

// An estate is what one run has in the engine.
type estate struct {
	containers      map[role][]string
	volumes, images []string
	holder          container.ContainerState // empty if it has none
	began           time.Time                // by the engine's clock
}

// abandoned reports whether the run has ended. A holder lives exactly as long as
// its Sonde, on whatever machine that is; a run that has yet to start its holder
// is given time.
func (e *estate) abandoned(now time.Time) bool {
	switch e.holder {
	case container.StateRunning, container.StatePaused:
		return false
	case container.StateExited, container.StateDead:
		return true
	case "": // only the image is made before the holder
		if len(e.containers)+len(e.volumes) > 0 {
			return true
		}
	default:
	}
	return now.Sub(e.began) > 2*requestLimit
}

// estates lists by run what matches a filter on labels. Containers come last, so
// that a live run's holder is seen if anything that came after it is.
func (e *engine) estates(ctx context.Context, label string) (map[string]*estate, error) {
	filters, all := client.Filters{}.Add("label", label), map[string]*estate{}
	of := func(labels map[string]string, created int64) *estate {
		run := labels[runLabel]
		if all[run] == nil {
			all[run] = &estate{containers: map[role][]string{}}
		}
		if t := time.Unix(created, 0); t.After(all[run].began) {
			all[run].began = t
		}
		return all[run]
	}
	volumes, volumesErr := e.VolumeList(ctx, client.VolumeListOptions{Filters: filters})
	for _, v := range volumes.Items {
		estate := of(v.Labels, 0)
		estate.volumes = append(estate.volumes, v.Name)
	}
	images, imagesErr := e.ImageList(ctx, client.ImageListOptions{Filters: filters})
	for _, i := range images.Items {
		// An image that a user commits from one of our containers has our labels too, and a role.
		if i.Labels[roleLabel] == "" {
			estate := of(i.Labels, i.Created)
			estate.images = append(estate.images, i.ID)
		}
	}
	containers, err := e.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	for _, c := range containers.Items {
		// So has a container that the user runs from such an image, but not our name.
		if len(c.Names) == 0 || !strings.HasPrefix(strings.TrimPrefix(c.Names[0], "/"), namePrefix(c.Labels[runLabel])) {
			continue
		}
		estate, r := of(c.Labels, c.Created), role(c.Labels[roleLabel])
		estate.containers[r] = append(estate.containers[r], c.ID)
		if r == roleHolder {
			estate.holder = c.State
		}
	}
	return all, errors.Join(volumesErr, imagesErr, err)
}

// sweep removes what dead runs left, and returns how many there were.
func (e *engine) sweep(ctx context.Context, ownRun string) (int, error) {
	estates, err := e.estates(ctx, runLabel)
	if err != nil || estates[ownRun] == nil {
		return 0, err
	}
	swept := 0
	for run, estate := range estates {
		if run != ownRun && estate.abandoned(estates[ownRun].began) {
			err = errors.Join(err, e.remove(ctx, estate))
			swept++
		}
	}
	return swept, err
}

func (e *engine) remove(ctx context.Context, estate *estate) error {
	var errs []error
	// Podman keeps a container whose namespaces another has joined.
	for _, roles := range [][]role{{roleWatcher}, {roleApp, roleProber, roleLoader}, {roleHolder}} {
		var removals errgroup.Group
		for _, r := range roles {
			for _, id := range estate.containers[r] {
				removals.Go(func() error { return e.removeContainer(ctx, id) })
			}
		}
		errs = append(errs, removals.Wait())
	}
	for _, name := range estate.volumes {
		_, err := e.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
		errs = append(errs, unlessGone(err))
	}
	for _, id := range estate.images {
		_, err := e.ImageRemove(ctx, id, client.ImageRemoveOptions{PruneChildren: true})
		errs = append(errs, unlessGone(err))
	}
	return errors.Join(errs...)
}

func (e *engine) removeContainer(ctx context.Context, id string) error {
	_, err := e.ContainerRemove(ctx, id, client.ContainerRemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) { // another run is removing it
		waiting := e.ContainerWait(ctx, id, client.ContainerWaitOptions{Condition: container.WaitConditionRemoved})
		select {
		case <-waiting.Result:
			return nil
		case err = <-waiting.Error:
		}
	}
	return unlessGone(err)
}

func unlessGone(err error) error {
	if errdefs.IsNotFound(err) {
		return nil
	}
	return err
}
