package docker

import (
	"archive/tar"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"
)

// singleName is the name of the file in a volume that --volume fills with one file.
const singleName = "file"

// An archive writes files as the kubelet does: owned by root, and readable by the pod's fsGroup.
type archive struct {
	*tar.Writer
	fsGroup *int64
}

// streamArchive returns what write puts in a tar archive. The caller closes it.
func streamArchive(fsGroup *int64, write func(archive) error) io.ReadCloser {
	r, w := io.Pipe()
	go func() {
		a := archive{tar.NewWriter(w), fsGroup}
		err := write(a)
		if err == nil {
			err = a.Close()
		}
		w.CloseWithError(err)
	}()
	return r
}

func (a archive) header(h tar.Header) error {
	const groupReads, groupEntersAndSetgid = 0o440, 0o2110
	if a.fsGroup != nil {
		h.Gid = int(*a.fsGroup)
		h.Mode |= groupReads
		if h.Typeflag == tar.TypeDir {
			h.Mode |= groupEntersAndSetgid
		}
	}
	if h.ModTime.IsZero() {
		h.ModTime = time.Now().Truncate(time.Second)
	}
	return a.WriteHeader(&h)
}

func (a archive) folder(name string) error {
	return a.header(tar.Header{Typeflag: tar.TypeDir, Name: name + "/", Mode: 0o777})
}

func (a archive) file(name string, f file) error {
	if err := a.header(tar.Header{Typeflag: tar.TypeReg, Name: name, Mode: int64(f.mode), Size: int64(len(f.data))}); err != nil {
		return err
	}
	_, err := a.Write(f.data)
	return err
}

// volume writes the volume's content below root.
func (a archive) volume(root string, v *volume) error {
	if err := a.folder(root); err != nil {
		return err
	}
	written := map[string]bool{}
	for _, name := range slices.Sorted(maps.Keys(v.files)) {
		for _, folder := range pathPrefixes(path.Dir(name)) {
			if !written[folder] {
				written[folder] = true
				if err := a.folder(path.Join(root, folder)); err != nil {
					return err
				}
			}
		}
		if err := a.file(path.Join(root, name), v.files[name]); err != nil {
			return err
		}
	}
	if v.local == "" {
		return nil
	}
	if v.single {
		root = path.Join(root, singleName)
	}
	return filepath.Walk(v.local, func(local string, info fs.FileInfo, err error) error {
		if err != nil || (local == v.local && !v.single) {
			return err
		}
		name, err := filepath.Rel(v.local, local)
		if err != nil {
			return err
		}
		return a.local(path.Join(root, filepath.ToSlash(name)), local, info)
	})
}

// local copies from this machine. The container runs as another user, so every
// user gets the rights that the owner has.
func (a archive) local(name, local string, info fs.FileInfo) error {
	h := tar.Header{Name: name, Mode: int64(info.Mode().Perm()>>6) * 0o111, ModTime: info.ModTime()}
	switch {
	case info.IsDir():
		return a.folder(name)
	case info.Mode()&fs.ModeSymlink != 0:
		target, err := os.Readlink(local)
		if err != nil {
			return err
		}
		h.Typeflag, h.Linkname = tar.TypeSymlink, target
		return a.header(h)
	case !info.Mode().IsRegular():
		return nil // a socket or a device cannot be copied
	}
	f, err := os.Open(local)
	if err != nil {
		return err
	}
	defer f.Close()
	h.Typeflag, h.Size = tar.TypeReg, info.Size()
	if err := a.header(h); err != nil {
		return err
	}
	_, err = io.CopyN(a, f, h.Size)
	return err
}

// pathPrefixes returns a, a/b and a/b/c for a/b/c, and nothing for ".".
func pathPrefixes(name string) []string {
	if name = path.Clean(name); name == "." {
		return nil
	}
	return append(pathPrefixes(path.Dir(name)), name)
}
