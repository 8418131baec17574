package docker

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"
	"golang.org/x/sync/errgroup"
)

// The labels on all that Sonde creates.
const (
	runLabel   = "sonde.run"
	podLabel   = "sonde.pod"
	roleLabel  = "sonde.role"
	ownerLabel = "sonde.owner"
)

// A role is what a container or a volume is for.
type role string

const (
	// roleNode has this value because every release of Sonde takes a run without a
	// running "holder" for dead, and removes it.
	roleNode    role = "holder"
	rolePause   role = "pause"
	roleWatcher role = "watcher"
	roleLoader  role = "loader"
	roleApp     role = "app"
	roleVolume  role = "volume"
)

// runResources are what one run has in the engine.
type runResources struct {
	containers      map[role][]string
	volumes, images []string
	nodeState       container.ContainerState // empty if it has no node helper
	owner           string
	lastCreated     time.Time // by the engine's clock
}

// abandoned reports whether the run has ended. A node helper lives exactly as long
// as its Sonde, on whatever machine that is. A run that has not started its node
// helper yet is given time, unless its Sonde is known to have exited.
func (r *runResources) abandoned(now time.Time) bool {
	switch r.nodeState {
	case container.StateRunning, container.StatePaused:
		// Two Macs can have one name, so only Linux can overrule a running helper.
		return runtime.GOOS == "linux" && hasExited(r.owner)
	case container.StateExited, container.StateDead:
		return true
	case "": // only the image is made before the node helper
		if len(r.containers)+len(r.volumes) > 0 {
			return true
		}
	default:
	}
	return hasExited(r.owner) || now.Sub(r.lastCreated) > 2*requestLimit
}

// listRuns lists, by run, what has the label. Containers come last, so that a live
// run's node helper is seen if anything that was created after it is.
func (e *engine) listRuns(ctx context.Context, label string) (map[string]*runResources, error) {
	filters, runs := client.Filters{}.Add("label", label), map[string]*runResources{}
	runOf := func(labels map[string]string, created int64) *runResources {
		name := labels[runLabel]
		if runs[name] == nil {
			runs[name] = &runResources{containers: map[role][]string{}, owner: labels[ownerLabel]}
		}
		if t := time.Unix(created, 0); t.After(runs[name].lastCreated) {
			runs[name].lastCreated = t
		}
		return runs[name]
	}
	volumes, volumesErr := e.VolumeList(ctx, client.VolumeListOptions{Filters: filters})
	for _, v := range volumes.Items {
		run := runOf(v.Labels, 0)
		run.volumes = append(run.volumes, v.Name)
	}
	images, imagesErr := e.ImageList(ctx, client.ImageListOptions{Filters: filters})
	for _, i := range images.Items {
		// An image that a user commits from one of our containers has our labels too, and a role.
		if i.Labels[roleLabel] == "" {
			run := runOf(i.Labels, i.Created)
			run.images = append(run.images, i.ID)
		}
	}
	containers, err := e.ContainerList(ctx, client.ContainerListOptions{All: true, Filters: filters})
	for _, c := range containers.Items {
		// A container that the user runs from such an image has our labels too, but not our name.
		if len(c.Names) == 0 || !strings.HasPrefix(strings.TrimPrefix(c.Names[0], "/"), namePrefix(c.Labels[runLabel])) {
			continue
		}
		run, r := runOf(c.Labels, c.Created), role(c.Labels[roleLabel])
		run.containers[r] = append(run.containers[r], c.ID)
		if r == roleNode {
			run.nodeState = c.State
		}
	}
	return runs, errors.Join(volumesErr, imagesErr, err)
}

// sweep removes what dead runs left, and returns how many of them had left a pod.
func (e *engine) sweep(ctx context.Context, ownRun string) (int, error) {
	runs, err := e.listRuns(ctx, runLabel)
	if err != nil || runs[ownRun] == nil {
		return 0, err
	}
	swept := 0
	for name, run := range runs {
		if name != ownRun && run.abandoned(runs[ownRun].lastCreated) {
			err = errors.Join(err, e.remove(ctx, run))
			// A run that is ending removes its node helper last, and needs no mention.
			if len(run.containers) > 1 || len(run.volumes) > 0 {
				swept++
			}
		}
	}
	return swept, err
}

// removalOrder puts a container after those that join its namespaces, since Podman
// keeps it until they are gone. Other roles come in between.
var removalOrder = map[role]int{roleWatcher: -1, rolePause: 1, roleNode: 2}

func (e *engine) remove(ctx context.Context, run *runResources) error {
	var errs []error
	for turn := removalOrder[roleWatcher]; turn <= removalOrder[roleNode]; turn++ {
		var removals errgroup.Group
		for r, ids := range run.containers {
			for _, id := range ids {
				if removalOrder[r] == turn {
					removals.Go(func() error { return e.removeContainer(ctx, id) })
				}
			}
		}
		errs = append(errs, removals.Wait())
	}
	for _, name := range run.volumes {
		_, err := e.VolumeRemove(ctx, name, client.VolumeRemoveOptions{})
		errs = append(errs, unlessGone(err))
	}
	for _, id := range run.images {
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
