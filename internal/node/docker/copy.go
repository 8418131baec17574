package docker

import (
	"context"
	"fmt"
	"path"
	"strconv"

	"github.com/docker/go-units"
	"github.com/moby/moby/api/types/container"
	"github.com/moby/moby/api/types/mount"
	"github.com/moby/moby/client"

	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/node/agent/wire"
)

// Copy implements [node.Engine]. A helper in the engine does the work, because a
// database's folder often belongs to another user, and the copy must keep that owner.
func (n *Node) Copy(ctx context.Context, paths []string) (copies map[string]string, err error) {
	if err := n.start(ctx); err != nil {
		return nil, err
	}
	creating, cancel := n.uninterrupted()
	defer cancel()
	made, err := n.engine.VolumeCreate(creating,
		client.VolumeCreateOptions{Name: n.uniqueName("copy"), Labels: n.labels(roleVolume)})
	if err != nil {
		return nil, n.failure(err, "create a volume")
	}
	host := &container.HostConfig{
		NetworkMode: "none", CapAdd: []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID"},
		SecurityOpt: []string{"label=disable"}, // or SELinux would need new labels on the user's files
		Mounts:      []mount.Mount{{Type: mount.TypeVolume, Source: made.Volume.Name, Target: wire.CopyTo}},
	}
	for i, source := range paths {
		target := path.Join(wire.CopyFrom, strconv.Itoa(i))
		host.Mounts = append(host.Mounts, mount.Mount{Type: mount.TypeBind, Source: source, Target: target, ReadOnly: true})
	}
	copier, err := n.runHelper(wire.Copier, &container.Config{}, host)
	if err != nil {
		return nil, err
	}
	defer n.discard(copier.id)
	defer copier.Close()
	copies, room := map[string]string{}, int64(node.MaxCopied)
	for i, source := range paths {
		size, err := copier.Copy(ctx, strconv.Itoa(i), room)
		if err != nil {
			return nil, n.failure(err, "copy %s", source)
		} else if room -= size; room < 0 {
			return nil, fmt.Errorf("with %s, the files to copy are past the limit of %s", source, units.BytesSize(node.MaxCopied))
		}
		copies[source] = path.Join(made.Volume.Mountpoint, strconv.Itoa(i))
	}
	return copies, nil
}
