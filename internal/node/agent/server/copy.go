//go:build linux

package server

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/sonde/sonde/internal/node/agent/wire"
)

// walk visits a file, or a folder and all below it. A running service may remove a file meanwhile.
func walk(root string, visit func(path string, info fs.FileInfo) error) error {
	return filepath.Walk(root, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			err = visit(path, info)
		}
		if errors.Is(err, fs.ErrNotExist) && path != root {
			return nil
		}
		return err
	})
}

// measure adds up the sizes of the files at root. It stops when they are past the limit.
func measure(root string, limit int64) (size int64, err error) {
	err = walk(root, func(_ string, info fs.FileInfo) error {
		if size += info.Size(); size > limit {
			return fs.SkipAll
		}
		return nil
	})
	return size, err
}

// copyTree does what cp -a does, but leaves out sockets, pipes and devices.
func copyTree(from, to string) error {
	return walk(from, func(path string, info fs.FileInfo) (err error) {
		copied, owner := to+strings.TrimPrefix(path, from), info.Sys().(*syscall.Stat_t)
		switch info.Mode().Type() {
		case fs.ModeDir:
			err = os.Mkdir(copied, 0o700)
		case fs.ModeSymlink:
			target, err := os.Readlink(path)
			if err != nil {
				return err
			}
			return errors.Join(os.Symlink(target, copied), os.Lchown(copied, int(owner.Uid), int(owner.Gid)))
		case 0:
			err = copyFile(path, copied)
		default:
			return nil
		}
		if err != nil {
			return err
		}
		return errors.Join(os.Lchown(copied, int(owner.Uid), int(owner.Gid)), os.Chmod(copied, info.Mode()),
			os.Chtimes(copied, info.ModTime(), info.ModTime()))
	})
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	copied, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(copied, source)
	return errors.Join(err, copied.Close())
}

// copySource copies one of the paths that are mounted in a Copier, unless it is larger than the limit.
func copySource(name string, limit int64) (size int64, err error) {
	from := filepath.Join(wire.CopyFrom, name)
	if size, err = measure(from, limit); err != nil || size > limit {
		return size, err
	}
	return size, copyTree(from, filepath.Join(wire.CopyTo, name))
}
