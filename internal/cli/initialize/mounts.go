//go:build unix

package initialize

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/docker/go-units"

	"github.com/sonde/sonde/internal/generate"
	"github.com/sonde/sonde/internal/node"
	"github.com/sonde/sonde/internal/text"
)

// copyMounts sets --volume for each of the service's bind mounts that the user has not filled.
func (r *run) copyMounts(app *generate.App) error {
	flags := r.cmd.Flags()
	given, _ := flags.GetStringArray("volume")
	room := int64(node.MaxCopied)
	for _, v := range app.Volumes {
		isGiven := slices.ContainsFunc(given, func(arg string) bool { return strings.HasPrefix(arg, v.Name+"=") })
		if v.Source == "" || r.command != nil || isGiven {
			continue
		}
		if room -= sizeOf(v.Source, room); room < 0 {
			return text.Hint(
				fmt.Errorf("with %s, the files to copy are past the limit of %s", v.Source, units.BytesSize(node.MaxCopied)),
				"give other content with --volume %s=PATH, or none with --volume %[1]s=", v.Name)
		}
		if err := flags.Set("volume", v.Name+"="+v.Source); err != nil {
			return err
		}
	}
	return nil
}

// sizeOf adds up the sizes of the files at path. It stops when they are past the limit.
func sizeOf(path string, limit int64) (size int64) {
	if info, err := os.Stat(path); err == nil && !info.IsDir() {
		return info.Size()
	}
	// The copy reports what cannot be read.
	_ = fs.WalkDir(os.DirFS(path), ".", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		if info, err := entry.Info(); err == nil {
			size += info.Size()
		}
		if size > limit {
			return fs.SkipAll
		}
		return nil
	})
	return size
}
