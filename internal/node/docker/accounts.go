package docker

import (
	"archive/tar"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"

	"github.com/containerd/errdefs"
	"github.com/moby/moby/client"
	"github.com/moby/sys/user"
	corev1 "k8s.io/api/core/v1"
)

// An engine gives a user the groups in the image's /etc/group only if no primary group is
// named. containerd always does, unless supplementalGroupsPolicy is Strict. Where the two
// would differ, Sonde reads the image's files and names every group itself.

// accounts are the content of an image's /etc/passwd and /etc/group.
type accounts struct {
	users  []user.User
	groups []user.Group
}

func hasStrictGroups(pod *corev1.PodSpec) bool {
	policy := podSecurity(pod).SupplementalGroupsPolicy
	return policy != nil && *policy == corev1.SupplementalGroupsPolicyStrict
}

func runAsGroup(pod *corev1.PodSpec, c *corev1.Container) *int64 {
	return cmp.Or(containerSecurity(c).RunAsGroup, podSecurity(pod).RunAsGroup)
}

// needsAccounts reports whether the engine would choose other groups than containerd.
func needsAccounts(pod *corev1.PodSpec, c *corev1.Container) bool {
	return hasStrictGroups(pod) != (runAsGroup(pod, c) != nil)
}

// identity returns USER[:GROUP], or "" for root in an image that names no user, and the further groups.
func identity(pod *corev1.PodSpec, c *corev1.Container, img image) (userAndGroup string, groups []string) {
	security, name := podSecurity(pod), img.userName()
	if uid := cmp.Or(containerSecurity(c).RunAsUser, security.RunAsUser); uid != nil {
		name = fmt.Sprint(*uid)
	}
	for _, group := range security.SupplementalGroups {
		groups = append(groups, fmt.Sprint(group))
	}
	if security.FSGroup != nil {
		groups = append(groups, fmt.Sprint(*security.FSGroup))
	}
	gid, account := runAsGroup(pod, c), img.accounts.find(cmp.Or(name, "0"))
	switch {
	case hasStrictGroups(pod):
		gid = cmp.Or(gid, new(int64(account.Gid)))
	case gid == nil:
		return name, groups
	default:
		groups = append(groups, img.accounts.groupsOf(account.Name)...)
	}
	return fmt.Sprintf("%s:%d", cmp.Or(name, "0"), *gid), groups
}

// find returns the user with that name or number, or the zero value.
func (a accounts) find(name string) user.User {
	for _, u := range a.users {
		if u.Name == name || strconv.Itoa(u.Uid) == name {
			return u
		}
	}
	return user.User{}
}

// groupsOf follows WithAdditionalGIDs in containerd, which leaves out the group that has the user's name.
func (a accounts) groupsOf(name string) (gids []string) {
	for _, g := range a.groups {
		if name != "" && g.Name != name && slices.Contains(g.List, name) {
			gids = append(gids, strconv.Itoa(g.Gid))
		}
	}
	return gids
}

// readAccounts copies the two files out of a container that never runs.
func (s *Sandbox) readAccounts(ctx context.Context, img image) (a accounts, err error) {
	id, err := s.openImage(img)
	if err != nil {
		return a, err
	}
	defer s.discard(id)
	if a.users, err = parseFile(ctx, s.engine, id, "/etc/passwd", user.ParsePasswd); err == nil {
		a.groups, err = parseFile(ctx, s.engine, id, "/etc/group", user.ParseGroup)
	}
	return a, s.failure(err, "read the image's users and groups")
}

// parseFile takes a missing file as empty.
func parseFile[T any](ctx context.Context, e *engine, id, name string, parse func(io.Reader) ([]T, error)) ([]T, error) {
	file, err := e.CopyFromContainer(ctx, id, client.CopyFromContainerOptions{SourcePath: name})
	if err == nil && file.Stat.Mode&fs.ModeSymlink != 0 { // the engine has followed it to the end
		_ = file.Content.Close()
		file, err = e.CopyFromContainer(ctx, id, client.CopyFromContainerOptions{SourcePath: file.Stat.LinkTarget})
	}
	if errdefs.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Content.Close()
	content := tar.NewReader(file.Content)
	if _, err := content.Next(); err != nil {
		return nil, err
	}
	const maxBytes = 10 << 20
	return parse(io.LimitReader(content, maxBytes))
}
