package plan

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// parseGates returns the feature gates that the user turned off.
func parseGates(given map[string]string) (off map[string]bool, err error) {
	off = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(podspec.Gates(), name) {
			return nil, text.Hint(fmt.Errorf("--feature-gates: unknown gate %q", name), "the gates are %s", text.List(podspec.Gates()))
		}
		on, err := strconv.ParseBool(given[name])
		if err != nil {
			return nil, text.Hint(fmt.Errorf("--feature-gates: %s is %q", name, given[name]), "write %s=true or %[1]s=false", name)
		}
		off[name] = !on
	}
	return off, nil
}

// applyGates drops a field whose gate is off, as the API server does. It warns
// about a field whose gate is on, because few clusters have that gate on.
func (p *Plan) applyGates(spec *podspec.Spec, c *corev1.Container) {
	for _, f := range podspec.GatedFields(c) {
		at := spec.Path(c.Name).Key(f.Field...)
		hint := "sonde inject makes it work on any cluster"
		if f.Gate == podspec.StopSignalGate {
			hint = "STOPSIGNAL in the image works on any cluster"
		}
		if p.gatesOff[f.Gate] {
			f.Drop()
			p.warnOnce(f.Gate, spec.Errorf(at, hint, "%s is dropped, as on a cluster without the gate %s", f.Text, f.Gate))
		} else {
			p.warnOnce(f.Gate, spec.Errorf(at, hint+"; --feature-gates "+f.Gate+"=false shows what most clusters do",
				"%s is honoured here, but a cluster without the alpha gate %s drops it silently", f.Text, f.Gate))
		}
	}
}
