package helm

import (
	"testing"

	"github.com/sonde/sonde/internal/kubeversion"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

func TestKubeVersionComesFromTheFlagOrTheChart(t *testing.T) {
	newest := kubeversion.Newest.String()
	for _, c := range []struct{ chart, flag, oldest, argument string }{
		{"", "", newest, newest + ".0"},
		{">=1.23.0-0", "", "1.23", newest + ".0"},
		{">=1.16", "", "1.20", newest + ".0"},
		{">=1.25.3 <1.30.0", "", "1.25", "1.29.0"},
		{">=1.28.3", "1.28", "1.28", "1.28.3"},
		{">=1.23.0-0", "v1.31.2-eks-5e0fdde", "1.31", "v1.31.2-eks-5e0fdde"},
		{"", "1.31+", "1.31", "1.31.0"},
	} {
		metadata := yamldoc.FirstRoot([]byte("kubeVersion: '" + c.chart + "'"))
		r := &Release{Settings: Settings{KubeVersion: c.flag}, chart: &chart{metadata: metadata}}
		if oldest, argument := r.KubeVersions().Oldest.String(), r.kubeVersionArgument(); oldest != c.oldest || argument != c.argument {
			t.Errorf("%+v: got %s and %s", c, oldest, argument)
		}
	}
}
