package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/docker/cli/cli/config"
	"github.com/docker/cli/cli/config/configfile"
	contexts "github.com/docker/cli/cli/context"
	endpoints "github.com/docker/cli/cli/context/docker"
	"github.com/docker/cli/cli/context/store"
	"github.com/moby/moby/api/types/system"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"

	"github.com/sonde/sonde/internal/node/agent"
	"github.com/sonde/sonde/internal/text"
)

const (
	minAPIVersion  = "1.41"
	defaultContext = "default"
	// connectLimit leaves time for ssh, and for a Docker Desktop that was asleep.
	connectLimit = 30 * time.Second
	// requestLimit is the kubelet's timeout for a request to its runtime.
	requestLimit = 2 * time.Minute

	withoutEngine = "or run on this machine: sonde run FILE -- CMD… for a command of yours, --local for the manifest's"
)

// An engine is a connection to Docker or Podman.
type engine struct {
	*client.Client
	// host is the engine's address, as the user wrote it.
	host   string
	config *configfile.ConfigFile
	arch   string
	podman bool
}

// connect finds the engine as the docker command does.
func connect(ctx context.Context) (*engine, error) {
	settings, err := config.Load("")
	if err != nil {
		return nil, text.Hint(fmt.Errorf("cannot read Docker's settings: %w", err), "correct the file, or set DOCKER_CONFIG to another folder")
	}
	e := &engine{config: settings}
	if e.Client, e.host, err = newClient(settings); err != nil {
		return nil, text.Hint(err, "check DOCKER_HOST, DOCKER_CONTEXT and `docker context ls`; %s", withoutEngine)
	}
	if err := e.checkVersion(ctx); err != nil {
		_ = e.Close()
		return nil, err
	}
	return e, nil
}

func newClient(settings *configfile.ConfigFile) (c *client.Client, host string, err error) {
	find, name := fromContext, cmp.Or(os.Getenv("DOCKER_CONTEXT"), settings.CurrentContext, defaultContext)
	if os.Getenv(client.EnvOverrideHost) != "" || name == defaultContext {
		find = fromEnvironment
	}
	endpoint, err := find(name)
	if err != nil {
		return nil, "", err
	}
	options, err := endpoint.ClientOpts()
	if err == nil {
		c, err = client.New(append(options, client.WithHTTPHeaders(settings.HTTPHeaders))...)
	}
	if err != nil {
		return nil, "", fmt.Errorf("cannot use the container engine at %s: %w", endpoint.Host, err)
	}
	return c, endpoint.Host, nil
}

func fromContext(name string) (endpoints.Endpoint, error) {
	saved := store.New(config.ContextStoreDir(), store.NewConfig(nil,
		store.EndpointTypeGetter(endpoints.DockerEndpoint, func() any { return &endpoints.EndpointMeta{} })))
	metadata, err := saved.GetMetadata(name)
	if err != nil {
		return endpoints.Endpoint{}, fmt.Errorf("cannot read the Docker context: %w", err)
	}
	meta, err := endpoints.EndpointFromContext(metadata)
	if err != nil {
		return endpoints.Endpoint{}, fmt.Errorf("the Docker context %q names no engine", name)
	}
	return endpoints.WithTLSData(saved, name, meta)
}

// fromEnvironment returns the default context, which the docker command builds from environment variables.
func fromEnvironment(string) (endpoint endpoints.Endpoint, err error) {
	endpoint.Host = cmp.Or(strings.TrimSpace(os.Getenv(client.EnvOverrideHost)), client.DefaultDockerHost)
	if !strings.Contains(endpoint.Host, "://") {
		endpoint.Host = "tcp://" + endpoint.Host
	}
	verify := os.Getenv(client.EnvTLSVerify) != ""
	if !verify && os.Getenv("DOCKER_TLS") == "" {
		return endpoint, nil
	}
	read := func(name string) []byte {
		pem, readErr := os.ReadFile(cmp.Or(os.Getenv(client.EnvOverrideCertPath), config.Dir()) + "/" + name)
		if readErr != nil && !errors.Is(readErr, fs.ErrNotExist) {
			err = fmt.Errorf("cannot read the engine's certificates: %w", readErr)
		}
		return pem
	}
	endpoint.SkipTLSVerify = !verify
	endpoint.TLSData = &contexts.TLSData{CA: read("ca.pem"), Cert: read("cert.pem"), Key: read("key.pem")}
	return endpoint, err
}

func (e *engine) checkVersion(ctx context.Context) error {
	limited, cancel := context.WithTimeout(ctx, connectLimit)
	defer cancel()
	ping, err := e.Ping(limited, client.PingOptions{})
	if err == nil && ping.APIVersion != "" && versions.LessThan(ping.APIVersion, minAPIVersion) {
		return text.Hint(fmt.Errorf("the container engine at %s has API %s, and Sonde needs %s", e.host, ping.APIVersion, minAPIVersion),
			"upgrade to Docker 20.10 or later; %s", withoutEngine)
	}
	var version client.ServerVersionResult
	if err == nil {
		version, err = e.ServerVersion(limited, client.ServerVersionOptions{})
	}
	switch {
	case ctx.Err() != nil:
		return interrupted{ctx.Err()}
	case err != nil && strings.Contains(err.Error(), "permission denied"): // the client keeps only the text
		return text.Hint(fmt.Errorf("this user may not use the container engine at %s", e.host),
			"join the group that owns the socket, or use a rootless engine; %s", withoutEngine)
	case err != nil:
		return text.Hint(fmt.Errorf("no container engine answers at %s%s", e.host, connectDetail(err)),
			"start Docker, or set DOCKER_HOST to Podman's socket; %s", withoutEngine)
	case version.Os != "linux":
		return text.Hint(fmt.Errorf("the container engine at %s runs %s containers", e.host, version.Os), "switch it to Linux containers; %s", withoutEngine)
	}
	e.arch = version.Arch
	e.podman = slices.ContainsFunc(version.Components, func(c system.ComponentVersion) bool { return strings.HasPrefix(c.Name, "Podman") })
	if err := agent.CheckArch(e.arch); err != nil {
		return text.Hint(fmt.Errorf("cannot use the container engine at %s: %w", e.host, err), "use another engine; %s", withoutEngine)
	}
	return nil
}

// connectDetail returns the reason for a failure to connect, as the end of a sentence.
func connectDetail(err error) string {
	if errors.Is(err, context.DeadlineExceeded) {
		return " within " + text.Seconds(connectLimit)
	}
	if op, ok := errors.AsType[*net.OpError](err); ok {
		return ": " + op.Err.Error()
	}
	if strings.Contains(err.Error(), "Is the docker daemon running?") {
		return ""
	}
	return ": " + engineMessage(err)
}

// engineMessage returns the engine's message without the client's prefix.
func engineMessage(err error) string {
	return strings.TrimSpace(strings.TrimPrefix(err.Error(), "Error response from daemon: "))
}
