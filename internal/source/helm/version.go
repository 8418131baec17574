package helm

import (
	"cmp"
	"strings"

	"github.com/Masterminds/semver/v3"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// maxPatch is above the number of patch releases that any version of Kubernetes has had.
const maxPatch = 30

// KubeVersions returns the versions of Kubernetes that the release is for: the one
// in its settings, or else those that kubeVersion in Chart.yaml allows.
func (r *Release) KubeVersions() (versions kubeversion.Range) {
	if given, err := kubeversion.Parse(r.KubeVersion); err == nil {
		return kubeversion.Range{Oldest: given, Newest: given}
	}
	for v := kubeversion.Oldest; v <= kubeversion.Newest; v++ {
		if r.allowedPatch(v) != nil {
			versions = kubeversion.Range{Oldest: cmp.Or(versions.Oldest, v), Newest: v}
		}
	}
	return versions
}

// allowedPatch returns the first release of a version that the chart's kubeVersion
// allows. It returns nil if there is none, or if the chart has no kubeVersion.
func (r *Release) allowedPatch(v kubeversion.Version) *semver.Version {
	written := yamldoc.Text(r.chart.metadata, "kubeVersion")
	allowed, err := semver.NewConstraint(written)
	for patch := uint64(0); written != "" && err == nil && patch <= maxPatch; patch++ {
		if release := semver.New(1, uint64(v.Minor()), patch, "", ""); allowed.Check(release) {
			return release
		}
	}
	return nil
}

// kubeVersionArgument returns the value of helm's --kube-version. Without that flag
// the templates would see a version that depends on the release of Helm.
func (r *Release) kubeVersionArgument() string {
	if strings.Count(r.KubeVersion, ".") > 1 {
		return r.KubeVersion
	}
	version := r.KubeVersions().Newest
	if release := r.allowedPatch(version); release != nil {
		return release.String()
	}
	return version.String() + ".0"
}
