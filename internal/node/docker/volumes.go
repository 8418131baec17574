package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"path"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// A volume's content goes in through the engine's API, since the engine may share
// no file system with this machine. It is copied into the loader: a container that
// never runs, and has each volume mounted at /NAME, with the engine's name for it.

// subpathAPIVersion is the first that can mount part of a volume.
const subpathAPIVersion = "1.45"

func (s *Sandbox) createVolumes(context.Context) (err error) {
	ctx, cancel := s.uninterrupted()
	defer cancel()
	var mounts []mount.Mount
	for _, v := range s.volumes {
		if v.hostPath != nil {
			if v.createsFile() {
				v.created = s.uniqueName("host")
				mounts = append(mounts, mount.Mount{Type: mount.TypeBind, Source: path.Dir(v.hostPath.Path), Target: "/" + v.created})
			}
			continue
		}
		if held := s.heldClaim(v.name); held != nil {
			v.created, v.source, v.folder, v.shared = held.created, held.source, held.folder, true
			mounts = append(mounts, mount.Mount{Type: mount.TypeVolume, Source: v.created, Target: "/" + v.created})
			continue
		}
		made, err := s.engine.VolumeCreate(ctx, client.VolumeCreateOptions{Name: s.uniqueName("volume"), Labels: s.labels(roleVolume)})
		if err != nil {
			return s.failure(err, "create volume %q", v.name)
		}
		v.created, v.source = made.Volume.Name, made.Volume.Mountpoint
		if s.engine.podman {
			// Podman copies only to a path inside a volume, so the volume's own mode cannot be set.
			v.folder = "content"
		}
		mounts = append(mounts, mount.Mount{Type: mount.TypeVolume, Source: v.created, Target: "/" + v.created})
	}
	if len(mounts) == 0 {
		return nil
	}
	config := &container.Config{Image: s.node.agentImage(), Entrypoint: []string{agentPath}}
	if group := podSecurity(&s.spec.Pod.Spec).FSGroup; group != nil && s.engine.podman {
		config.User = fmt.Sprint("0:", *group) // Podman gives copied files to the container's user
	}
	s.loader, err = s.create(roleLoader, string(roleLoader), containerOptions(config, &container.HostConfig{Mounts: mounts, NetworkMode: "none"}))
	return err
}

// heldClaim returns the volume of that name in the pod that this one runs beside, if it is a claim.
func (s *Sandbox) heldClaim(name string) *volume {
	ip, _ := netip.ParseAddr(s.spec.Beside) // no pod has the zero address
	if other := s.node.sandboxAt(ip); other != nil && slices.Contains(s.spec.ClaimVolumes(), name) {
		if i := slices.IndexFunc(other.volumes, func(v *volume) bool { return v.name == name }); i >= 0 {
			return other.volumes[i]
		}
	}
	return nil
}

func (v *volume) createsFile() bool {
	return v.hostPath.Type != nil && *v.hostPath.Type == corev1.HostPathFileOrCreate
}

// inLoader returns the path of the volume's content in the loader.
func (v *volume) inLoader() string { return path.Join("/", v.created, v.folder) }

func (s *Sandbox) fillVolumes(ctx context.Context) error {
	for _, v := range s.volumes {
		var err error
		if v.hostPath == nil && !v.shared {
			err = s.load(ctx, path.Dir(v.inLoader()), func(a archive) error { return a.volume(path.Base(v.inLoader()), v) })
		} else if v.hostPath != nil && v.createsFile() {
			err = s.createHostFile(ctx, v)
		}
		if local, ok := errors.AsType[*fs.PathError](err); ok {
			return text.Hint(fmt.Errorf("--volume %s: %w", v.name, local), "give a file or folder that this user can read")
		} else if err != nil {
			return s.failure(err, "fill volume %q", v.name)
		}
	}
	return nil
}

// createHostFile creates a FileOrCreate hostPath if it is missing.
func (s *Sandbox) createHostFile(ctx context.Context, v *volume) error {
	name := path.Base(v.hostPath.Path)
	_, err := s.engine.ContainerStatPath(ctx, s.loader, client.ContainerStatPathOptions{Path: path.Join(v.inLoader(), name)})
	if !errdefs.IsNotFound(err) {
		return err
	}
	return s.load(ctx, v.inLoader(), func(a archive) error { return a.file(name, file{mode: 0o644}) })
}

func (s *Sandbox) load(ctx context.Context, into string, write func(archive) error) error {
	content := streamArchive(podSecurity(&s.spec.Pod.Spec).FSGroup, write)
	defer content.Close()
	_, err := s.engine.CopyToContainer(ctx, s.loader, client.CopyToContainerOptions{DestinationPath: into, Content: content})
	return err
}

// A placement is part of a volume at a place in a container.
type placement struct {
	*volume
	part, target string // part is "." for the whole
	readOnly     bool
}

func (s *Sandbox) placements(c *corev1.Container, env []string) ([]placement, error) {
	var all []placement
	for _, m := range c.VolumeMounts {
		v := s.volumes[slices.IndexFunc(s.volumes, func(v *volume) bool { return v.name == m.Name })]
		part, err := subPath(m, env)
		if err != nil {
			return nil, err
		}
		if v.single {
			part = singleName
		}
		all = append(all, placement{v, part, path.Join("/", m.MountPath), v.readOnly || m.ReadOnly})
	}
	return all, nil
}

func subPath(m corev1.VolumeMount, env []string) (string, error) {
	var missing []string
	part := cmp.Or(m.SubPath, manifest.Expand(m.SubPathExpr, func(name string) (string, bool) {
		for _, variable := range env {
			if value, ok := strings.CutPrefix(variable, name+"="); ok && value != "" {
				return value, true
			}
		}
		missing = append(missing, name)
		return "", false
	}), ".")
	if len(missing) > 0 {
		return "", fmt.Errorf("missing value for %s", strings.Join(missing, ", "))
	}
	if !isInside(part) {
		return "", fmt.Errorf("the subPathExpr %q leads out of volume %q", m.SubPathExpr, m.Name)
	}
	return path.Clean(part), nil
}

// mount adds the container's volumes to host.
func (s *Sandbox) mount(ctx context.Context, c *corev1.Container, env []string, host *container.HostConfig) error {
	placements, err := s.placements(c, env)
	if err != nil {
		return err
	}
	for _, p := range placements {
		m := mount.Mount{Type: mount.TypeBind, Target: p.target, ReadOnly: p.readOnly}
		switch {
		case p.hostPath != nil:
			m.Source = path.Join(p.hostPath.Path, p.part)
			if kind := p.hostPath.Type; kind == nil || *kind == corev1.HostPathUnset || *kind == corev1.HostPathDirectoryOrCreate {
				// Only this older form creates a missing folder.
				host.Binds = append(host.Binds, m.Source+":"+m.Target+map[bool]string{true: ":ro"}[m.ReadOnly])
				continue
			}
		case s.engine.podman:
			// Podman ignores NoCopy, and would give the volume the image's files, owner and mode.
			m.Source = path.Join(p.source, p.folder, p.part)
		case p.part == ".":
			// Without NoCopy, Docker fills an empty volume with the image's files at that path.
			m.Type, m.Source, m.VolumeOptions = mount.TypeVolume, p.created, &mount.VolumeOptions{NoCopy: true}
		case versions.LessThan(s.engine.ClientVersion(), subpathAPIVersion):
			m.Source = path.Join(p.source, p.part)
		default:
			m.Type, m.Source, m.VolumeOptions = mount.TypeVolume, p.created, &mount.VolumeOptions{NoCopy: true, Subpath: p.part}
		}
		host.Mounts = append(host.Mounts, m)
	}
	return s.prepareMounts(ctx, placements)
}

// prepareMounts creates each subPath that is missing, as the kubelet does. It also
// creates the places in a read-only volume at which other volumes are mounted.
func (s *Sandbox) prepareMounts(ctx context.Context, placements []placement) error {
	for _, p := range placements {
		if p.hostPath != nil {
			continue
		}
		isFile, err := s.ensure(ctx, p.volume, p.part, false)
		if err != nil {
			return err
		}
		for _, outer := range placements {
			if below, ok := strings.CutPrefix(p.target, outer.target+"/"); ok && outer.readOnly && outer.hostPath == nil {
				if _, err := s.ensure(ctx, outer.volume, path.Join(outer.part, below), isFile); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// lstat returns the mode of a file in the loader, and does not follow a link.
func (s *Sandbox) lstat(ctx context.Context, name string) (fs.FileMode, error) {
	if !s.engine.podman {
		found, err := s.engine.ContainerStatPath(ctx, s.loader, client.ContainerStatPathOptions{Path: name})
		return found.Stat.Mode, err
	}
	// Podman's stat follows links. An archive of the folder shows them.
	folder, err := s.engine.CopyFromContainer(ctx, s.loader, client.CopyFromContainerOptions{SourcePath: path.Dir(name)})
	if err != nil {
		return 0, err
	}
	defer folder.Content.Close()
	wanted := path.Join(path.Base(path.Dir(name)), path.Base(name))
	for entries := tar.NewReader(folder.Content); ; {
		switch header, err := entries.Next(); {
		case errors.Is(err, io.EOF):
			return 0, errdefs.ErrNotFound
		case err != nil:
			return 0, err
		case path.Clean(header.Name) == wanted:
			return header.FileInfo().Mode(), nil
		}
	}
}

// ensure creates a path in a volume if it is missing, and reports whether it is a file.
func (s *Sandbox) ensure(ctx context.Context, v *volume, name string, asFile bool) (isFile bool, err error) {
	for _, step := range pathPrefixes(name) {
		full := path.Join(v.inLoader(), step)
		mode, err := s.lstat(ctx, full)
		switch {
		case errdefs.IsNotFound(err):
			isFile = asFile && step == name
			err = s.load(ctx, path.Dir(full), func(a archive) error {
				if isFile {
					return a.file(path.Base(full), file{})
				}
				return a.folder(path.Base(full))
			})
		case err == nil && mode&fs.ModeSymlink != 0:
			// An init container can make a link, and the engine would follow it on its host.
			return false, fmt.Errorf("%q in volume %q is a symbolic link", step, v.name)
		default:
			isFile = !mode.IsDir()
		}
		if err != nil {
			return false, s.failure(err, "prepare %q in volume %q", step, v.name)
		}
	}
	return isFile, nil
}
