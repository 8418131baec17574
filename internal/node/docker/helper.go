package docker

import (
	"context"
	"fmt"
	"io"

	"github.com/moby/moby/api/pkg/stdcopy"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node/docker/agent"
)

const (
	// agentPath shows in the app's process list, where `pgrep agent` must not find it.
	agentPath     = "/sonde"
	helperStopped = "the engine is shutting down, or a container of Sonde's was stopped"
)

// A helper is a container that runs the agent.
type helper struct {
	*agent.Agent
	id string
}

func (s *Sandbox) agentImage() string { return "localhost/sonde-agent:" + s.run }

// importAgent makes this run's image of one file.
func (s *Sandbox) importAgent(context.Context) error {
	ctx, cancel := s.uninterrupted()
	defer cancel()
	content := streamArchive(nil, func(a archive) error { return a.file(agentPath[1:], file{s.engine.arch.Program(), 0o555}) })
	defer content.Close()
	response, err := s.engine.ImageImport(ctx, client.ImageImportSource{Source: content, SourceName: "-"}, s.agentImage(),
		client.ImageImportOptions{Changes: []string{fmt.Sprintf("LABEL %s=%s", runLabel, s.run)}})
	if err == nil {
		// A failure in this stream shows when the image is used.
		_, err = io.Copy(io.Discard, response)
		_ = response.Close()
	}
	return s.failure(err, "import Sonde's agent")
}

// createHelper completes a helper's configuration, and creates it with no rights
// but those in host.
func (s *Sandbox) createHelper(r role, name string, config *container.Config, host *container.HostConfig) (string, error) {
	config.Image, config.Entrypoint, config.StopSignal = s.agentImage(), []string{agentPath}, "SIGKILL"
	// The agent's input then ends when our stream does, however Sonde ends.
	config.OpenStdin, config.StdinOnce, config.AttachStdin = true, true, true
	host.LogConfig.Type = "none" // its output is the app's answers
	host.CapDrop, host.SecurityOpt, host.Init = []string{"ALL"}, append(host.SecurityOpt, "no-new-privileges"), new(false)
	return s.create(r, name, config, host)
}

func (s *Sandbox) startHelper(r role, id string) (*helper, error) {
	ctx, cancel := s.uninterrupted()
	defer cancel()
	attached, err := s.engine.ContainerAttach(ctx, id, client.ContainerAttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		return nil, s.failure(err, "attach to the pod's %s", r)
	}
	h := &helper{agent.New(s.engine.arch, newStream(attached.HijackedResponse)), id}
	if _, err = s.engine.ContainerStart(ctx, id, client.ContainerStartOptions{}); err == nil {
		_, err = h.PID()
	}
	if err != nil {
		h.Close()
		return nil, s.failure(err, "start the pod's %s", r)
	}
	return h, nil
}

func (s *Sandbox) runHelper(r role, name string, host *container.HostConfig) (*helper, error) {
	id, err := s.createHelper(r, name, &container.Config{}, host)
	if err != nil {
		return nil, err
	}
	return s.startHelper(r, id)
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
