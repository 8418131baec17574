package helm

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/internal/yaml/yamlfiles"
	"github.com/sonde/sonde/manifest"
)

// renderLimit stops a template that never ends.
const renderLimit = 2 * time.Minute

// A File is the name and the content of a values file.
type File struct {
	Path string
	Data []byte
	// Locate is set, in place of Path, for values that are written inside another object.
	Locate func(yamldoc.Path) manifest.Position `json:"-"`
}

// Settings are the user's arguments to helm template.
type Settings struct {
	Values         []File
	Set, SetString []string
	// Namespace is "" for that of the kubeconfig.
	Namespace string
	// Name is the release's name, or "" for Helm's default.
	Name string
	// KubeVersion is the version of Kubernetes as the user wrote it, or "".
	KubeVersion string
	// APIVersions are the kinds that the cluster has. WithCRDs adds the chart's crds folder to the output.
	APIVersions []string
	WithCRDs    bool
}

// A Release is a chart and the settings to render it with.
type Release struct {
	Settings
	// Path is the chart's folder or package.
	Path string

	chart *chart
	// defaults, if not nil, stands in for the chart's own values.yaml.
	defaults []byte
	// editsTemplates is true if the chart's templates differ from those on the disk.
	editsTemplates bool
	// afterEditable counts the Values that come after the Editable file.
	afterEditable int
}

// IsLibrary reports whether the chart only holds templates for other charts.
func (r *Release) IsLibrary() bool { return r.chart.isLibrary() }

func (c *chart) isLibrary() bool { return yamldoc.Text(c.metadata, "type") == "library" }

func (r *Release) ownValues() []byte {
	if r.defaults != nil {
		return r.defaults
	}
	return r.chart.files[valuesFile]
}

// Render runs helm template. The chart's test pods are left out.
func (r *Release) Render(ctx context.Context) (*Output, error) { return r.render(ctx, false) }

func (r *Release) render(ctx context.Context, skipSchema bool) (*Output, error) {
	dir, err := os.MkdirTemp("", "sonde-helm-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	args, err := r.arguments(dir)
	if err != nil {
		return nil, err
	}
	if skipSchema {
		args = append(args, "--skip-schema-validation")
	}
	rendered, err := r.run(ctx, args)
	if err != nil {
		return nil, err
	}
	return newOutput(rendered, r)
}

// arguments returns helm's arguments, and writes the files that they name to dir.
func (r *Release) arguments(dir string) ([]string, error) {
	// With an absolute path, helm never takes the chart's name for one in a repository.
	chart := yamlfiles.Abs(r.Path)
	if r.defaults != nil || r.editsTemplates || r.hasSchema(hasExternalReference) || r.chart.additions() != nil {
		copied := filepath.Join(dir, "chart")
		err := errors.Join(stage(chart, copied, r.defaults, 0), r.chart.stageAdditions(copied), r.stageTemplates(copied))
		if err != nil {
			return nil, err
		}
		chart = copied
	}
	args := []string{"template", "--skip-tests", "--name-template=" + cmp.Or(r.Name, "release-name"), chart}
	args = append(args, "--kube-version="+r.kubeVersionArgument())
	if len(r.Values) > 0 {
		args = append(args, "--values=-")
	}
	for _, assignment := range r.Set {
		args = append(args, "--set="+assignment)
	}
	for _, assignment := range r.SetString {
		args = append(args, "--set-string="+assignment)
	}
	if r.Namespace != "" {
		args = append(args, "--namespace="+r.Namespace)
	}
	for _, version := range r.APIVersions {
		args = append(args, "--api-versions="+version)
	}
	if r.WithCRDs {
		args = append(args, "--include-crds")
	}
	return args, nil
}

// ErrNoHelm means that helm is not on the PATH.
var ErrNoHelm = errors.New("helm is not installed")

func (r *Release) run(ctx context.Context, args []string) ([]byte, error) {
	values, err := mergeFiles(r.Values)
	if err != nil {
		return nil, err
	}
	limited, cancel := context.WithTimeout(ctx, renderLimit)
	defer cancel()
	cmd := exec.CommandContext(limited, "helm", args...)
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(values), &stderr, time.Second
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if errors.Is(err, exec.ErrNotFound) {
		return nil, ErrNoHelm
	} else if err != nil {
		return nil, err
	}
	rendered, err := yamlfiles.ReadAtMost(stdout, yamldoc.MaxBytes)
	if err != nil {
		cancel()
	}
	switch exitErr := cmd.Wait(); {
	case err != nil || ctx.Err() != nil:
		return nil, cmp.Or(err, ctx.Err())
	case exitErr != nil && limited.Err() != nil:
		return nil, fmt.Errorf("helm template took longer than the limit of %s", text.Seconds(renderLimit))
	case exitErr != nil:
		return nil, r.failure(cmp.Or(stderr.String(), exitErr.Error()))
	}
	return rendered, nil
}

// failure turns what helm printed into an error of one line, with a hint.
func (r *Release) failure(stderr string) error {
	var missing []string
	for _, a := range r.chart.additions() {
		if a.chart == nil {
			missing = append(missing, a.name)
		}
	}
	// A template fails if it uses the values or the definitions of a missing chart.
	// "execution error" comes from the chart's own required and fail.
	if missing != nil && !strings.Contains(stderr, "execution error") {
		return r.missing(missing)
	}
	// Sonde's parser gives the line, the cause and a hint.
	if err := yamldoc.Check(r.ownValues()); err != nil {
		return &ValuesError{r.chart.path(valuesFile), err}
	}
	if _, after, ok := strings.Cut(stderr, "Error: "); ok { // warnings come first
		stderr = after
	}
	stderr, _, _ = strings.Cut(stderr, "Use --debug flag")
	message := strings.Join(strings.Fields(redact.New(r.secrets()...).ToolError(stderr)), " ")
	if strings.HasPrefix(message, "failed parsing --set") {
		return text.Hint(errors.New(message), `write --set KEY=VALUE, and a comma inside a value as \,`)
	}
	return text.Hint(fmt.Errorf("helm template failed: %s", text.Shorten(message, 400)), "if the chart needs values, pass them with -f or --set")
}

// secrets returns the values that an error must not show. Helm quotes a value that does not
// match the chart's schema. A value with an ordinary name is hidden only where it is in
// quotes, because it may also be a word of the message.
func (r *Release) secrets() (all []string) {
	add := func(key, value string) {
		if redact.IsSecret(key, value) {
			all = append(all, value)
		} else if !redact.IsPlain(key, value) {
			all = append(all, "'"+value+"'", strconv.Quote(value))
		}
	}
	for _, file := range append(slices.Clone(r.Values), File{Data: r.ownValues()}) {
		for path, scalar := range yamldoc.Scalars(yamldoc.FirstRoot(file.Data)) {
			add(path.String(), scalar.Value)
		}
	}
	for _, m := range setAssignment.FindAllStringSubmatch(strings.Join(slices.Concat(r.Set, r.SetString), ","), -1) {
		add(m[1], strings.ReplaceAll(m[2], `\,`, ","))
	}
	return all
}

// setAssignment matches one KEY=VALUE of --set, or one further item of a list.
var setAssignment = regexp.MustCompile(`(?:([^=,]*)=)?\{?((?:\\.|[^,}])+)`)
