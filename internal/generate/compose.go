package generate

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/discover"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// composeService is the part of a service that a pod can express, as
// "docker compose config --format json" writes it.
type composeService struct {
	Image               string
	Build               *struct{}
	Entrypoint, Command []composeText
	Environment         map[string]*composeText
	WorkingDir          string `json:"working_dir"`
	User                string
	StopGracePeriod     string `json:"stop_grace_period"`
	Expose              []string
	Ports               []struct {
		Target   int32
		Protocol string
	}
	Volumes     []struct{ Type, Source, Target string }
	Healthcheck struct {
		Test    []composeText
		Disable bool
	}
}

// composeText is text in which Compose has written each $ twice.
type composeText string

func (t composeText) String() string { return strings.ReplaceAll(string(t), "$$", "$") }

// usedKeys are the keys of a service that are carried over, or that mean nothing to a pod.
var usedKeys = []string{
	"image", "build", "entrypoint", "command", "environment", "env_file", "working_dir", "user", "stop_grace_period", "expose", "ports", "volumes", "healthcheck",
	"depends_on", "links", "networks", "restart", "container_name", "labels", "logging", "profiles", "pull_policy", "develop",
}

// FromCompose reads one service from the output of "docker compose config
// --format json". The service may be left out if there is only one. The notes say
// what the App lacks.
func FromCompose(config []byte, service string) (app *App, notes []string, err error) {
	var project struct {
		Name     string
		Services map[string]json.RawMessage
	}
	if err := json.Unmarshal(config, &project); err != nil {
		return nil, nil, err
	}
	names := slices.Sorted(maps.Keys(project.Services))
	switch hint := "choose one with --service: " + text.List(names); {
	case service == "" && len(names) == 1:
		service = names[0]
	case service == "":
		return nil, nil, text.Hint(fmt.Errorf("the file has %d services", len(names)), "%s", hint)
	case project.Services[service] == nil:
		return nil, nil, text.Hint(fmt.Errorf("no service is named %q", service), "%s", hint)
	}
	var s composeService
	var keys map[string]json.RawMessage
	if err := cmp.Or(json.Unmarshal(project.Services[service], &s), json.Unmarshal(project.Services[service], &keys)); err != nil {
		return nil, nil, fmt.Errorf("service %q: %w", service, err)
	}
	app = &App{Name: NameFrom(service), Service: service, Image: s.Image, WorkingDir: s.WorkingDir, Command: literals(s.Entrypoint), Args: literals(s.Command)}
	if s.Image == "" {
		app.Image, app.ImageComment = project.Name+"-"+service, "This is the name that docker compose build gives the image. Replace it with the one in your registry."
	}
	if grace, err := time.ParseDuration(s.StopGracePeriod); err == nil {
		app.GraceSeconds = int64((grace + preStopSleep + time.Second - 1) / time.Second)
	}
	app.Env, app.SecretEnv = s.variables()
	app.moveArgumentsToSecret()
	app.Healthcheck, app.Ports, app.Volumes = s.healthcheck(), s.ports(), s.volumes()

	lost := slices.DeleteFunc(slices.Sorted(maps.Keys(keys)), func(key string) bool { return slices.Contains(usedKeys, key) || strings.HasPrefix(key, "x-") })
	user, group, _ := strings.Cut(s.User, ":")
	if app.User, app.Group = number(user), number(group); user != "" && app.User == nil {
		lost = append(lost, "user (a pod needs a number)")
	}
	if len(lost) > 0 {
		notes = append(notes, fmt.Sprintf("not carried over from service %q: %s", service, text.List(lost)))
	}
	return app, notes, nil
}

func literals(words []composeText) (literal []string) {
	for _, word := range words {
		literal = append(literal, discover.Literal(word.String()))
	}
	return literal
}

func number(s string) *int64 {
	if n, err := strconv.ParseInt(s, 10, 64); err == nil {
		return &n
	}
	return nil
}

func (s *composeService) variables() (plain, secret map[string]string) {
	plain, secret = map[string]string{}, map[string]string{}
	for name, value := range s.Environment {
		switch {
		case value == nil: // it passes on a variable that is not set
		case !redact.IsPlain(name, value.String()):
			secret[name] = value.String()
		default:
			plain[name] = discover.Literal(value.String())
		}
	}
	return plain, secret
}

func (s *composeService) healthcheck() discover.Healthcheck {
	check := discover.Healthcheck{Source: "the Compose file's healthcheck"}
	if s.Healthcheck.Disable {
		check.Test = []string{"NONE"}
		return check
	}
	for _, word := range s.Healthcheck.Test {
		check.Test = append(check.Test, word.String())
	}
	return check
}

func (s *composeService) ports() (ports []int32) {
	for _, p := range s.Ports {
		if p.Protocol != "udp" {
			ports = append(ports, p.Target)
		}
	}
	for _, exposed := range s.Expose {
		if n, err := strconv.ParseUint(strings.TrimSuffix(exposed, "/tcp"), 10, 16); err == nil {
			ports = append(ports, int32(n))
		}
	}
	return ports
}

func (s *composeService) volumes() (volumes []Volume) {
	for _, v := range s.Volumes {
		volume := Volume{Name: NameFrom(v.Target), MountPath: v.Target}
		if slices.ContainsFunc(volumes, func(other Volume) bool { return other.Name == volume.Name }) {
			volume.Name += "-" + strconv.Itoa(len(volumes)+1)
		}
		switch info, err := os.Stat(v.Source); {
		case v.Type != "bind" || err != nil: // Docker would create it empty
		case info.IsDir():
			volume.Source = v.Source
		default:
			volume.Source, volume.SubPath = v.Source, filepath.Base(v.Source)
		}
		volumes = append(volumes, volume)
	}
	return volumes
}
