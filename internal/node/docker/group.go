package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/pod"
)

// pingInterval is how often the engine must show that it is still there.
const pingInterval = 5 * time.Second

// A group is containers, volumes and goroutines that end together: those of a
// node, or those of one of its sandboxes.
type group struct {
	node *Node
	// podID is the value of podLabel. The node's own group has none.
	podID string

	// alive ends when the group is closed, or with the reason why it is lost.
	alive context.Context
	end   context.CancelCauseFunc

	spawnMu    sync.Mutex // keeps spawn from adding a goroutine while stop waits
	background sync.WaitGroup
}

func (g *group) init(parent context.Context, n *Node, podID string) {
	g.node, g.podID = n, podID
	g.alive, g.end = context.WithCancelCause(parent)
}

// spawn runs f in the background, unless the group has ended.
func (g *group) spawn(f func()) bool {
	g.spawnMu.Lock()
	defer g.spawnMu.Unlock()
	if g.alive.Err() != nil {
		return false
	}
	g.background.Go(f)
	return true
}

// stop ends the group, and waits for what spawn started.
func (g *group) stop(cause error) {
	g.spawnMu.Lock()
	g.end(cause)
	g.spawnMu.Unlock()
	g.background.Wait()
}

// removeAll removes from the engine all that has this label.
func (g *group) removeAll(label string) error {
	if errors.Is(context.Cause(g.alive), pod.ErrRuntimeLost) && !g.node.engineAnswers() {
		return nil // the loss has been reported, and the next run will sweep
	}
	ctx, cancel := g.uninterrupted()
	defer cancel()
	runs, err := g.node.engine.listRuns(ctx, label)
	if own := runs[g.node.run]; own != nil {
		err = errors.Join(err, g.node.engine.remove(ctx, own))
	}
	if err != nil {
		first, _, _ := strings.Cut(engineMessage(err), "\n")
		return text.Hint(fmt.Errorf("cannot remove the pod from the engine: %s", first), "the next run removes what is left")
	}
	return nil
}

// uninterrupted is the context for a request that creates or removes something.
// The engine would go on with a cancelled request, and Close could miss its result.
func (g *group) uninterrupted() (context.Context, context.CancelFunc) {
	return context.WithTimeout(g.node.reachable, requestLimit)
}

// pingEngine notices an engine that hangs, which ends every wait for that engine.
func (n *Node) pingEngine() {
	for {
		select {
		case <-n.reachable.Done():
			return
		case <-time.After(pingInterval):
			n.engineAnswers()
		}
	}
}

// engineAnswers pings the engine. If it does not answer, the node and its sandboxes are lost.
func (n *Node) engineAnswers() bool {
	ctx, cancel := context.WithTimeout(n.reachable, connectLimit)
	defer cancel()
	_, err := n.engine.Ping(ctx, client.PingOptions{})
	if err != nil {
		n.end(lost(fmt.Sprintf("the engine at %s stopped answering", n.engine.host)))
		n.giveUp()
	}
	return err == nil
}

func lost(why string) error {
	return text.Hint(fmt.Errorf("%w: %s", pod.ErrRuntimeLost, why), "check the engine with `docker info`, and run again; that removes what is left")
}

// lose ends the group, and returns the first reason for which it was ended.
func (g *group) lose(why string) error {
	if g.alive.Err() == nil && g.node.engineAnswers() {
		g.end(lost(why))
	}
	return context.Cause(g.alive)
}

// endWith loses the group if the helper ends first. Wait and Start then report it.
func (g *group) endWith(h *helper) {
	g.spawn(func() {
		select {
		case <-g.alive.Done():
		case <-h.Done():
			_ = g.lose(helperStopped)
		}
	})
}

// failure turns a request's error into a message for the user, and notices a lost engine.
func (g *group) failure(err error, format string, args ...any) error {
	switch {
	case err == nil || errors.Is(err, context.Canceled):
		return cmp.Or(context.Cause(g.alive), err)
	case g.alive.Err() != nil || !g.node.engineAnswers():
		return context.Cause(g.alive)
	}
	return fmt.Errorf("cannot %s: %s", fmt.Sprintf(format, args...), engineMessage(err))
}

func namePrefix(run string) string { return "sonde-" + run + "-" }

// uniqueName returns a name for a container or volume that no other has.
func (g *group) uniqueName(name string) string {
	return fmt.Sprintf("%s%s-%d", namePrefix(g.node.run), name, g.node.serial())
}

func (g *group) labels(r role) map[string]string {
	return map[string]string{runLabel: g.node.run, podLabel: g.podID, roleLabel: string(r), ownerLabel: thisProcess()}
}

// create creates a container of this group.
func (g *group) create(r role, name string, options client.ContainerCreateOptions) (string, error) {
	ctx, cancel := g.uninterrupted()
	defer cancel()
	options.Name, options.Config.Labels = g.uniqueName(name), g.labels(r)
	made, err := g.node.engine.ContainerCreate(ctx, options)
	for _, warning := range made.Warnings {
		g.node.note("the engine says: " + warning)
		// These are the words of verifyPlatformContainerResources, as for a rootless engine with no cpu controller.
		if strings.Contains(strings.ToLower(warning), "quota discarded") {
			g.node.noCPULimit.Store(true)
		}
	}
	return made.ID, g.failure(err, "create the %s container", name)
}

func containerOptions(config *container.Config, host *container.HostConfig) client.ContainerCreateOptions {
	return client.ContainerCreateOptions{Config: config, HostConfig: host}
}

// discard removes a container early. Close removes it if this fails.
func (g *group) discard(id string) {
	if g.alive.Err() == nil {
		ctx, cancel := g.uninterrupted()
		defer cancel()
		_ = g.node.engine.removeContainer(ctx, id)
	}
}
