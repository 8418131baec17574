package docker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/manifest"
)

// A volume is one of the pod's volumes that a container mounts, and where its content comes from.
type volume struct {
	name string
	// hostPath is set for a path on the engine's host. Otherwise Sonde creates a
	// volume in the engine, and puts files or a copy of local in it.
	hostPath *corev1.HostPathVolumeSource
	files    map[string]file
	local    string
	// single is true if local is a file. A mount of the volume is then that one file.
	single   bool
	readOnly bool
	// shared is true if another pod has made and filled it.
	shared bool
	// created is the volume's name in the engine, and source its path on the engine's host.
	created, source string
	// folder is the folder in the engine's volume that holds the content, or "" for the whole.
	folder string
}

type file struct {
	data []byte
	mode int32
}

func (r *review) planVolumes() {
	pod := &r.spec.Pod.Spec
	var mounted []string
	for _, c := range podspec.Containers(pod) {
		for i, m := range c.VolumeMounts {
			at := r.spec.Path(c.Name).Key("volumeMounts").Index(i)
			r.checkMount(at, m)
			if !slices.Contains(mounted, m.Name) {
				mounted = append(mounted, m.Name)
				r.volumes = append(r.volumes, r.planVolume(at, m.Name))
			}
		}
	}
}

func (r *review) checkMount(at manifest.Path, m corev1.VolumeMount) {
	if m.MountPath == "" {
		r.fail(at, "add mountPath", "the mount of volume %q has no path", m.Name)
	}
	if sub := cmp.Or(m.SubPath, m.SubPathExpr); sub != "" && !isInside(sub) {
		r.fail(at, "give a relative path without ..", "the subPath %q leads out of volume %q", sub, m.Name)
	}
	r.ignore(m.MountPropagation != nil && *m.MountPropagation != corev1.MountPropagationNone, "mountPropagation")
	r.ignore(m.RecursiveReadOnly != nil && *m.RecursiveReadOnly != corev1.RecursiveReadOnlyDisabled, "recursiveReadOnly")
	r.ignore(len(m.BindMountOptions) > 0, "bindMountOptions")
}

// isInside is the API server's rule for a path in a volume.
func isInside(name string) bool {
	return name != "" && !path.IsAbs(name) && !slices.Contains(strings.Split(name, "/"), "..")
}

func (r *review) planVolume(mountedAt manifest.Path, name string) *volume {
	v := &volume{name: name, files: map[string]file{}}
	p := projection{review: r, volume: v, at: mountedAt}
	var source corev1.VolumeSource
	i := slices.IndexFunc(r.spec.Pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Name == name })
	if i >= 0 {
		source, p.at = r.spec.Pod.Spec.Volumes[i].VolumeSource, manifest.Path{}.Key("volumes").Index(i)
	}
	fromTemplate := slices.Contains(r.spec.Workload.ClaimTemplates, name)
	if fromTemplate { // the controller's updateStorage replaces a volume of that name
		source = corev1.VolumeSource{}
	}
	projected := podspec.AsProjected(source)
	v.readOnly = projected != nil || source.Image != nil || (source.PersistentVolumeClaim != nil && source.PersistentVolumeClaim.ReadOnly)
	supply := fmt.Sprintf("give its content with --volume %s=PATH, or leave it empty with --volume %[1]s=", name)

	switch local, given := r.options.Volumes[name]; {
	case given:
		p.copyLocal(local)
	case projected != nil:
		r.ignore(setsOwner(source), "the owner of a volume's files")
		p.project(projected)
	case mayBeNew(source.HostPath) && !r.options.AllowPrivileged:
		r.ignore(true, fmt.Sprintf("the hostPath of volume %q (it starts empty, as on a new node)", name))
	case source.HostPath != nil:
		v.hostPath = source.HostPath
		if !r.options.AllowPrivileged {
			r.fail(p.at.Key("hostPath"), supply+"; or, "+trustHint, "volume %q is the path %s of the engine's host", name, source.HostPath.Path)
		}
	case source.EmptyDir != nil:
		r.ignore(source.EmptyDir.Medium != "", "emptyDir.medium")
		r.ignore(source.EmptyDir.SizeLimit != nil, "emptyDir.sizeLimit")
		r.ignore(source.EmptyDir.Mode != nil, "emptyDir.mode")
	case source.Ephemeral != nil, fromTemplate, i < 0 && r.spec.Workload.Kind == "StatefulSet":
		r.ignore(true, fmt.Sprintf("the claim template of volume %q (it starts empty)", name))
	case r.startsEmpty(source.PersistentVolumeClaim):
	case i < 0:
		r.fail(p.at, "add it to volumes, or "+supply, "the pod has no volume named %q", name)
	case source != corev1.VolumeSource{}: // no source at all is an emptyDir
		r.fail(p.at, supply, "volume %q needs storage from a cluster", name)
	}
	return v
}

// mayBeNew reports whether the kubelet creates the folder, so that the app must expect an empty one.
func mayBeNew(source *corev1.HostPathVolumeSource) bool {
	return source != nil && source.Type != nil && *source.Type == corev1.HostPathDirectoryOrCreate
}

// startsEmpty reports whether the input defines the claim, and does not fill it from a snapshot or the like.
func (r *review) startsEmpty(source *corev1.PersistentVolumeClaimVolumeSource) bool {
	if source == nil {
		return false
	}
	claim := r.spec.Set.Claim(r.spec.Pod.Namespace, source.ClaimName)
	return claim != nil && claim.Spec.DataSource == nil && claim.Spec.DataSourceRef == nil
}

// setsOwner reports whether the volume sets defaultUser, or user on one of its items. Both are alpha.
func setsOwner(source corev1.VolumeSource) bool {
	encoded, _ := json.Marshal(source) // the fields are in seven different types
	return bytes.Contains(encoded, []byte(`"defaultUser":`)) || bytes.Contains(encoded, []byte(`"user":`))
}

// A projection fills one volume.
type projection struct {
	*review
	volume      *volume
	at          manifest.Path
	defaultMode *int32
}

func (p *projection) copyLocal(local string) {
	if local == "" {
		return
	}
	// A shell does not expand ~ after NAME=.
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(local, "~/") {
		local = filepath.Join(home, local[2:])
	}
	info, err := os.Stat(local)
	if err == nil {
		p.volume.single = !info.IsDir()
		p.volume.local, err = filepath.EvalSymlinks(local)
	}
	if err == nil && p.volume.single && !info.Mode().IsRegular() {
		err = &fs.PathError{Op: "copy", Path: local, Err: fs.ErrInvalid}
	}
	if err != nil {
		p.fail(p.at, "give a file or folder of this machine", "--volume %s: %v", p.volume.name, err)
	}
}

func (p *projection) project(source *corev1.ProjectedVolumeSource) {
	p.defaultMode = cmp.Or(source.DefaultMode, new(corev1.ProjectedVolumeSourceDefaultMode))
	for _, s := range source.Sources {
		switch {
		case s.ConfigMap != nil:
			found, missing := p.spec.Set.ConfigMapFor(p.spec.Workload, s.ConfigMap.Name)
			p.keys("ConfigMap", s.ConfigMap.Name, configMapData(found), missing, s.ConfigMap.Items, isTrue(s.ConfigMap.Optional))
		case s.Secret != nil:
			found, missing := p.spec.Set.SecretFor(p.spec.Workload, s.Secret.Name)
			p.keys("Secret", s.Secret.Name, secretData(found), missing, s.Secret.Items, isTrue(s.Secret.Optional))
		case s.DownwardAPI != nil:
			for _, item := range s.DownwardAPI.Items {
				p.downward(item)
			}
		default:
			p.ignore(s.ServiceAccountToken != nil, "serviceAccountToken")
			p.ignore(s.ClusterTrustBundle != nil, "clusterTrustBundle")
			p.ignore(s.PodCertificate != nil, "podCertificate")
		}
	}
}

func configMapData(c *corev1.ConfigMap) map[string][]byte {
	if c == nil {
		return nil
	}
	data := map[string][]byte{}
	maps.Copy(data, c.BinaryData)
	for key, value := range c.Data {
		data[key] = []byte(value)
	}
	return data
}

func secretData(s *corev1.Secret) map[string][]byte {
	if s == nil {
		return nil
	}
	data := map[string][]byte{}
	maps.Copy(data, s.Data)
	return data
}

// keys writes the keys of a ConfigMap or a Secret. missing is set if the pod does not find that object.
func (p *projection) keys(
	kind, name string, data map[string][]byte, missing *manifest.Error, items []corev1.KeyToPath, optional bool,
) {
	supply := fmt.Sprintf("or give the volume's content with --volume %s=PATH", p.volume.name)
	if missing != nil && !optional {
		p.fail(p.at, missing.Hint+", "+supply, "volume %q needs %s", p.volume.name, missing.Message)
		return
	}
	if len(items) == 0 {
		for _, key := range slices.Sorted(maps.Keys(data)) {
			p.put(key, data[key], nil)
		}
	}
	for _, item := range items {
		if value, ok := data[item.Key]; ok {
			p.put(item.Path, value, item.Mode)
		} else if !optional {
			p.fail(p.at, "add the key, "+supply, "volume %q needs key %q, for which %s %q has no valid value", p.volume.name, item.Key, kind, name)
		}
	}
}

func (p *projection) downward(item corev1.DownwardAPIVolumeFile) {
	var value string
	var err error
	switch {
	case item.FieldRef != nil:
		value, err = manifest.FieldValue(p.spec.Pod, item.FieldRef.FieldPath)
	case item.ResourceFieldRef != nil:
		value, err = manifest.ResourceValue(p.spec.Pod, "", item.ResourceFieldRef)
	}
	if err != nil {
		p.fail(p.at, fmt.Sprintf("correct it, or give the volume's content with --volume %s=PATH", p.volume.name), "volume %q: %v", p.volume.name, err)
	}
	p.put(item.Path, []byte(value), item.Mode)
}

func (p *projection) put(name string, data []byte, mode *int32) {
	if !isInside(name) || path.Clean(name) == "." {
		p.fail(p.at, "give a relative path without ..", "%q is not the name of a file in volume %q", name, p.volume.name)
		return
	}
	p.volume.files[path.Clean(name)] = file{data, *cmp.Or(mode, p.defaultMode) & int32(fs.ModePerm)}
}
