package manifest

import (
	"cmp"
	"maps"
	"slices"

	"go.yaml.in/yaml/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// ManagedKeys returns the keys that an ExternalSecret or a SealedSecret lists for
// the Secret, in order. It returns nil if none does.
func (s *Set) ManagedKeys(namespace, name string) []string {
	if secret := lastNamed(s.ManagedSecrets, namespace, name); secret != nil {
		return slices.Sorted(maps.Keys(secret.Data))
	}
	return nil
}

// externalSecret leaves out the keys of dataFrom, which only the provider knows.
func externalSecret(meta metav1.ObjectMeta, spec *yaml.Node) *corev1.Secret {
	meta.Name = cmp.Or(yamldoc.Text(spec, "target", "name"), meta.Name)
	template := yamldoc.Get(spec, "target", "template")
	secret := secretWithKeys(meta, yamldoc.Get(template, "data"))
	if len(secret.Data) == 0 || yamldoc.Text(template, "mergePolicy") == "Merge" {
		for _, item := range yamldoc.Items(yamldoc.Get(spec, "data")) {
			if key := yamldoc.Text(item, "secretKey"); key != "" {
				secret.Data[key] = nil
			}
		}
	}
	return secret
}

func secretWithKeys(meta metav1.ObjectMeta, mappings ...*yaml.Node) *corev1.Secret {
	secret := &corev1.Secret{ObjectMeta: meta, Data: map[string][]byte{}}
	for _, mapping := range mappings {
		for _, pair := range yamldoc.Pairs(mapping) {
			secret.Data[pair.Name()] = nil
		}
	}
	return secret
}
