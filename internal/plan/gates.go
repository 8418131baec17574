package plan

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// parseGates returns the feature gates that the user turned on or off.
func parseGates(given map[string]string) (gates map[string]bool, err error) {
	var known []string
	for _, f := range kubeversion.Features {
		known = append(known, f.Gate)
	}
	gates = map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		if !slices.Contains(known, name) {
			return nil, text.Hint(fmt.Errorf("--feature-gates: unknown gate %q", name), "the gates are %s", text.List(known))
		}
		if gates[name], err = strconv.ParseBool(given[name]); err != nil {
			return nil, text.Hint(fmt.Errorf("--feature-gates: %s is %q", name, given[name]), "write %s=true or %[1]s=false", name)
		}
	}
	return gates, nil
}

// applyGates drops the fields whose gates are off, as the API server does. It
// returns an error if the cluster would not run the pod at all.
func (p *Plan) applyGates(spec *podspec.Spec, c *corev1.Container) (dropped []*manifest.Error, err error) {
	if p.inCluster() { // it has gates of its own
		return nil, nil
	}
	version, container := spec.Versions.Newest, spec.Path(c.Name)
	for _, f := range podspec.GatedFields(c, container[0].Key == "initContainers") {
		at := container.Key(f.Field...).Key(f.Key...)
		on, given := p.gates[f.Gate]
		if !version.Knows(f.Feature) {
			err = errors.Join(err, spec.Errorf(at, f.Hint,
				"%s is not in Kubernetes %s; it was added in %s", f.Text, version, f.Added))
			continue
		} else if on || (!given && version.Enables(f.Feature)) {
			continue
		}
		fault := spec.Errorf(at,
			fmt.Sprintf("if your cluster has the gate on, add --feature-gates %s=true; otherwise %s", f.Gate, f.Hint),
			"Kubernetes %s drops %s while the feature gate %s is off; %s", version, f.Text, f.Gate, f.Without)
		if f.Drop == nil {
			err = errors.Join(err, fault)
		} else {
			f.Drop()
			dropped = append(dropped, fault)
		}
	}
	return dropped, err
}
