package docker

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/containerd/platforms"
	"github.com/distribution/reference"
	"github.com/moby/moby/api/types/network"
	"github.com/moby/moby/client"
	"github.com/moby/moby/client/pkg/versions"
	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/podspec"
)

// An image holds the parts of an image's configuration that Sonde uses.
type image struct {
	id, user, stopSignal string
	env                  []string
	platform             *Platform // nil for the engine's own
	declared             node.ImageConfig
	accounts             accounts // empty unless the container needs them
}

// Progress is how far a pull has come.
type Progress struct {
	Image string
	// Done and Total are bytes. Total grows as the engine learns of layers.
	Done, Total int64
	// Ended is true in the last report, whether or not the pull succeeded.
	Ended bool
}

// ImageConfig implements [node.ImageReader].
func (s *Sandbox) ImageConfig(container string) node.ImageConfig { return s.images[container].declared }

func (s *Sandbox) findImages(ctx context.Context) error {
	var errs []error
	for _, c := range podspec.Containers(&s.spec.Pod.Spec) {
		found, err := s.node.findImage(ctx, s.spec, c)
		s.images[c.Name], errs = found, append(errs, err)
	}
	return errors.Join(errs...)
}

func (s *Sandbox) findAccounts(ctx context.Context) (err error) {
	for _, c := range podspec.Containers(&s.spec.Pod.Spec) {
		if img := s.images[c.Name]; err == nil && needsAccounts(&s.spec.Pod.Spec, c) {
			img.accounts, err = s.readAccounts(ctx, img)
			s.images[c.Name] = img
		}
	}
	return err
}

// findImage returns the container's image, and pulls it only if it is missing:
// a tag that was just built here must not be replaced by the registry's.
func (n *Node) findImage(ctx context.Context, spec *podspec.Spec, c *corev1.Container) (image, error) {
	at, supply := spec.Path(c.Name).Key("image"), fmt.Sprintf("--image %s=REF", c.Name)
	wanted := n.options.Platform
	name := fmt.Sprintf("%q", c.Image)
	if wanted != nil {
		name += " for " + platforms.Format(*wanted)
	}
	found, err := n.engine.inspectImage(ctx, c.Image, wanted)
	if errdefs.IsNotFound(err) && wanted != nil {
		// The platform may be meant for another image, and a pull would replace the one that was built here.
		if own, ownErr := n.engine.inspectImage(ctx, c.Image, nil); ownErr == nil && n.engine.builtHere(own) {
			n.note(fmt.Sprintf("image %q was built here for %s, and runs as it is", c.Image, own.Architecture))
			found, wanted, err = own, nil, nil
		}
	}
	switch {
	case errdefs.IsNotFound(err) && c.ImagePullPolicy == corev1.PullNever:
		return image{}, spec.Errorf(at, "build it, or name another with "+supply, "image %s is not in the engine, and imagePullPolicy is Never", name)
	case errdefs.IsNotFound(err):
		if err := n.pull(ctx, c.Image); err != nil {
			hint := "build it, log in with `docker login`, or name another with " + supply
			if message := err.Error(); strings.Contains(message, "no matching manifest") || strings.Contains(message, "no image found in") {
				hint = "the image is for another processor; if the engine can emulate that one, name it, as in --platform linux/amd64"
			}
			return image{}, spec.Errorf(at, hint, "cannot pull image %s: %s", name, engineMessage(err))
		}
		found, err = n.engine.inspectImage(ctx, c.Image, wanted)
	}
	if err == nil && wanted == nil && found.Architecture == "" {
		found, wanted, err = n.engine.inspectOtherPlatform(ctx, found)
	}
	if err != nil {
		return image{}, n.failure(err, "use image %s", name)
	}
	if found.Architecture != "" && found.Architecture != n.engine.arch {
		n.note(fmt.Sprintf("image %q is for %s and the engine is on %s, so it runs emulated and slower, if at all", c.Image, found.Architecture, n.engine.arch))
	}
	img := image{id: found.ID}
	// Podman would look for the image again, and has one platform for each ID anyway.
	if !n.engine.podman {
		img.platform = wanted
	}
	if found.Config == nil {
		return img, nil
	}
	img.user, img.stopSignal, img.env = found.Config.User, found.Config.StopSignal, found.Config.Env
	if check := found.Config.Healthcheck; check != nil {
		img.declared = node.ImageConfig{Healthcheck: check.Test, HealthTimeout: check.Timeout, HealthStartPeriod: check.StartPeriod}
	}
	for name := range found.Config.ExposedPorts {
		if port, err := network.ParsePort(name); err == nil && port.Proto() == network.TCP {
			img.declared.ExposedPorts = append(img.declared.ExposedPorts, int32(port.Num()))
		}
	}
	slices.Sort(img.declared.ExposedPorts)
	return img, nil
}

// platformAPIVersion is the first that can inspect one platform of an image that has several.
const platformAPIVersion = "1.49"

// inspectImage takes an image for another platform as not found.
func (e *engine) inspectImage(ctx context.Context, ref string, wanted *Platform) (client.ImageInspectResult, error) {
	found, err := e.ImageInspect(ctx, ref)
	matches := func() bool {
		return found.Architecture == wanted.Architecture && (wanted.Variant == "" || found.Variant == "" || found.Variant == wanted.Variant)
	}
	if err != nil || wanted == nil || matches() {
		return found, err
	}
	id, arch := found.ID, found.Architecture
	if !versions.LessThan(e.ClientVersion(), platformAPIVersion) {
		if found, err = e.ImageInspect(ctx, ref, client.ImageInspectWithPlatform(wanted)); err == nil && matches() {
			found.ID = id // containers are created from the whole image, and a platform
			return found, nil
		}
	}
	return found, errdefs.ErrNotFound.WithMessage("the image is for " + arch)
}

// builtHere reports whether the image is for the engine's processor, and may be in no registry.
// The containerd store, which alone gives a descriptor, has a digest for every image.
func (e *engine) builtHere(found client.ImageInspectResult) bool {
	return found.Architecture == e.arch && (len(found.RepoDigests) == 0 || found.Descriptor != nil)
}

// inspectOtherPlatform is for an image of which the containerd store has only another platform
// than its own. The engine runs that one, and yet gives an empty configuration unless it is named.
func (e *engine) inspectOtherPlatform(
	ctx context.Context, empty client.ImageInspectResult,
) (client.ImageInspectResult, *Platform, error) {
	if e.podman || versions.LessThan(e.ClientVersion(), platformAPIVersion) {
		return empty, nil, nil
	}
	index, err := e.ImageInspect(ctx, empty.ID, client.ImageInspectWithManifests(true))
	for _, m := range index.Manifests {
		if m.Available && m.ImageData != nil {
			found, err := e.inspectImage(ctx, empty.ID, &m.ImageData.Platform)
			return found, &m.ImageData.Platform, err
		}
	}
	return empty, nil, err
}

// pull pulls the image, unless another pod has done so meanwhile.
func (n *Node) pull(ctx context.Context, ref string) error {
	select {
	case n.pulling <- struct{}{}:
		defer func() { <-n.pulling }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if _, err := n.engine.inspectImage(ctx, ref, n.options.Platform); err == nil {
		return nil
	}
	return n.engine.pull(ctx, ref, n.options.Platform, n.options.Pulling)
}

func (e *engine) pull(ctx context.Context, ref string, platform *Platform, report func(Progress)) error {
	progress := Progress{Image: ref}
	report(progress)
	defer func() {
		progress.Ended = true
		report(progress)
	}()
	// Like the docker command, go on if the credentials cannot be read: the image may be public.
	auth, authErr := e.credentials(ref)
	explain := func(err error) error {
		if authErr == nil {
			return err
		}
		return fmt.Errorf("%s (without credentials: %w)", engineMessage(err), authErr)
	}
	options := client.ImagePullOptions{RegistryAuth: auth}
	if platform != nil {
		options.Platforms = []Platform{*platform}
	}
	response, err := e.ImagePull(ctx, ref, options)
	if err != nil {
		return explain(err)
	}
	type layer struct{ done, size int64 }
	layers := map[string]layer{}
	for message, err := range response.JSONMessages(ctx) {
		if err == nil && message.Error != nil {
			err = message.Error
		}
		if err != nil {
			return explain(err)
		}
		was, now := layers[message.ID], layer{}
		switch {
		case message.Status == "Downloading" && message.Progress != nil && message.Progress.Current > 0:
			now = layer{message.Progress.Current, max(message.Progress.Total, message.Progress.Current)}
		case message.Status == "Download complete" && was.size > 0:
			now = layer{was.size, was.size}
		default:
			continue
		}
		layers[message.ID] = now
		progress.Done += now.done - was.done
		progress.Total += now.size - was.size
		report(progress)
	}
	return nil
}

// credentials asks the user's credential helper or settings, and encodes the answer for the engine.
func (e *engine) credentials(ref string) (string, error) {
	named, err := reference.ParseNormalizedNamed(ref)
	if err != nil {
		return "", err
	}
	auth, err := e.config.GetAuthConfig(reference.Domain(named))
	if err != nil {
		return "", err
	}
	encoded, err := json.Marshal(auth) //nolint:gosec // the engine needs the password
	return base64.URLEncoding.EncodeToString(encoded), err
}

// checkReference returns why ref cannot name an image.
func checkReference(ref string) error {
	if _, err := reference.ParseAnyReference(ref); err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "invalid reference format: "))
	}
	return nil
}
