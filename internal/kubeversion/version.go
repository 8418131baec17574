// Package kubeversion names the versions of Kubernetes, and says which fields of a
// pod each of them accepts.
package kubeversion

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// A Version is a minor version of Kubernetes: 31 for 1.31. Zero means Newest.
type Version int

// Oldest is the first version in which the kubelet enforces an exec probe's timeout.
const Oldest Version = 20

// Newest is the release of Kubernetes that Sonde follows.
var Newest = Version(version.MustParseGeneric(probe.KubernetesVersion).Minor())

// Parse reads a version such as 1.31 or v1.31.2-eks-5e0fdde.
func Parse(s string) (Version, error) {
	v, err := version.ParseGeneric(strings.TrimSuffix(s, "+"))
	switch {
	case err != nil || v.Major() != 1:
		return 0, text.Hint(fmt.Errorf("%q is not a version of Kubernetes", s),
			"write it like 1.31; kubectl version shows the server's")
	case Version(v.Minor()) < Oldest:
		return 0, text.Hint(fmt.Errorf("%q is older than Sonde can judge", s), "give %s or later", Oldest)
	}
	return Version(v.Minor()), nil
}

func (v Version) String() string { return fmt.Sprintf("1.%d", v.Minor()) }

// Minor returns the number after the dot.
func (v Version) Minor() int { return int(cmp.Or(v, Newest)) }

// A Range holds the versions that a workload may be deployed to. It is judged for
// the newest, and a fix must also suit the oldest. The zero value is Newest alone.
type Range struct{ Oldest, Newest Version }
