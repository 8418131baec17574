//go:build unix

package compose

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

// A record is a folder, named after a project, that exists as long as the project
// may. The Sonde that owns the project holds a lock on it. The kernel drops the
// lock when that process dies, and so a later run knows what to remove.
type record struct {
	dir  string
	lock *os.File
}

// recordsDir returns the folder for the records of the engine that the environment names.
func recordsDir() (string, error) {
	cache, err := os.UserCacheDir()
	engine := sha256.Sum256([]byte(os.Getenv("DOCKER_HOST") + "\n" + os.Getenv("DOCKER_CONTEXT")))
	return filepath.Join(cache, "sonde", "compose", hex.EncodeToString(engine[:8])), err
}

func newRecord(project string) (*record, error) {
	parent, err := recordsDir()
	if err == nil {
		err = os.MkdirAll(parent, 0o700)
	}
	if err != nil {
		return nil, err
	}
	// It gets the project's name only when it is locked, or another run could take it for abandoned.
	unnamed, err := os.MkdirTemp(parent, "new")
	if err != nil {
		return nil, err
	}
	r, err := lockRecord(unnamed)
	if err != nil {
		return nil, errors.Join(err, os.Remove(unnamed))
	}
	named := filepath.Join(parent, project)
	if err := os.Rename(unnamed, named); err != nil {
		return nil, errors.Join(err, r.remove())
	}
	r.dir = named
	return r, nil
}

func lockRecord(dir string) (*record, error) {
	lock, err := os.Open(dir)
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(lock.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return &record{dir, lock}, nil
}

// abandonedRecords locks and returns the records whose owners have died.
func abandonedRecords() (records []*record) {
	parent, err := recordsDir()
	if err != nil {
		return nil
	}
	entries, _ := os.ReadDir(parent) // it does not exist until the first --compose
	for _, entry := range entries {
		if matched, _ := filepath.Match(projectPrefix+"*", entry.Name()); matched {
			if r, err := lockRecord(filepath.Join(parent, entry.Name())); err == nil {
				records = append(records, r)
			}
		}
	}
	return records
}

// release leaves the record for a later run.
func (r *record) release() error { return r.lock.Close() }

func (r *record) remove() error { return errors.Join(os.RemoveAll(r.dir), r.release()) }
