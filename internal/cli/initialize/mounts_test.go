//go:build unix

package initialize

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/generate"
	"github.com/sonde/sonde/internal/node"
)

func TestCopiesOfTheAppsMountsHaveALimit(t *testing.T) {
	dir := t.TempDir()
	sparse := filepath.Join(dir, "file")
	if err := errors.Join(os.WriteFile(sparse, nil, 0o600), os.Truncate(sparse, node.MaxCopied*2/3)); err != nil {
		t.Fatal(err)
	}
	r := &run{cmd: &cobra.Command{}}
	volumes := r.cmd.Flags().StringArray("volume", nil, "")
	err := r.copyMounts(&generate.App{Volumes: []generate.Volume{{Name: "a", Source: dir}, {Name: "b", Source: sparse}}})
	if len(*volumes) != 1 || err == nil || !strings.Contains(err.Error(), "past the limit of 1GiB") {
		t.Errorf("got %v and %v", *volumes, err)
	}
}
