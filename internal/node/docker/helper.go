package docker

import (
	"context"
	"fmt"
	"io"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/node/agent/wire"
)

const (
	// agentPath shows in the app's process list, where `pgrep agent` must not find it.
	agentPath     = "/sonde"
	helperStopped = "the engine is shutting down, or one of Sonde's containers was stopped"
)

var helperRoles = map[wire.Role]role{
	wire.Node: roleNode, wire.Pause: rolePause, wire.Watcher: roleWatcher, wire.Copier: roleLoader,
}

// A helper is a container that runs the agent.
type helper struct {
	*agent.Agent
	id string
}

func (n *Node) agentImage() string { return "localhost/sonde-agent:" + n.run }

// importAgent makes this run's image, which has one file.
func (n *Node) importAgent(ctx context.Context) error {
	program, err := agent.Program(ctx, n.engine.arch, func() { n.note("building Sonde's agent for the engine with your Go; this is done once") })
	if err != nil {
		return err
	}
	ctx, cancel := n.uninterrupted()
	defer cancel()
	content := streamArchive(nil, func(a archive) error { return a.file(agentPath[1:], file{program, 0o555}) })
	defer content.Close()
	response, err := n.engine.ImageImport(ctx, client.ImageImportSource{Source: content, SourceName: "-"}, n.agentImage(),
		client.ImageImportOptions{Changes: []string{fmt.Sprintf("LABEL %s=%s", runLabel, n.run), fmt.Sprintf("LABEL %s=%s", ownerLabel, thisProcess())}})
	if err == nil {
		// A failure in this stream shows when the image is used.
		_, err = io.Copy(io.Discard, response)
		_ = response.Close()
	}
	return n.failure(err, "import Sonde's agent")
}

// runHelper completes a helper's configuration, and starts it with no rights but those in host.
func (g *group) runHelper(r wire.Role, config *container.Config, host *container.HostConfig) (*helper, error) {
	config.Image, config.Entrypoint, config.StopSignal = g.node.agentImage(), []string{agentPath}, "SIGKILL"
	// One processor keeps the agent's threads, which count among the app's PIDs, few.
	config.Env = []string{wire.RoleVariable + "=" + string(r), "GOMAXPROCS=1"}
	// The agent's input then ends when our stream does, however Sonde ends.
	config.OpenStdin, config.StdinOnce, config.AttachStdin = true, true, true
	host.LogConfig.Type = "none" // its output holds the app's answers
	host.CapDrop, host.SecurityOpt, host.Init = []string{"ALL"}, append(host.SecurityOpt, "no-new-privileges"), new(false)
	id, err := g.create(helperRoles[r], string(r), containerOptions(config, host))
	if err != nil {
		return nil, err
	}
	ctx, cancel := g.uninterrupted()
	defer cancel()
	attached, err := g.attach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, g.failure(err, "start the %s container", r)
	}
	h := &helper{agent.New(newStream(attached)), id}
	if _, err = g.node.engine.ContainerStart(ctx, id, client.ContainerStartOptions{}); err == nil {
		err = h.Ping()
	}
	if err != nil {
		h.Close()
		return nil, g.failure(err, "start the %s container", r)
	}
	return h, nil
}

// attach attaches to a container that has not started. Podman sets the container
// up at this point, and a failure then comes with no reason; a start gives the reason.
func (g *group) attach(ctx context.Context, id string, options client.ContainerAttachOptions) (client.HijackedResponse, error) {
	attached, err := g.node.engine.ContainerAttach(ctx, id, options)
	if err != nil && g.node.engine.podman {
		if _, startErr := g.node.engine.ContainerStart(ctx, id, client.ContainerStartOptions{}); startErr != nil {
			err = startErr
		}
	}
	return attached.HijackedResponse, err
}

// A stream is a container's standard input and output, without the engine's framing.
type stream struct {
	io.Writer
	*io.PipeReader
	attached client.HijackedResponse
}

func newStream(attached client.HijackedResponse) stream {
	r, w := io.Pipe()
	go func() {
		_, err := stdcopy.StdCopy(w, io.Discard, attached.Reader)
		w.CloseWithError(err)
	}()
	return stream{attached.Conn, r, attached}
}

func (s stream) Close() error {
	s.attached.Close()
	return s.PipeReader.Close()
}
