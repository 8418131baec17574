//go:build unix

package main

import (
	"testing"

	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/config"
)

// A flag that is renamed or removed would break the files that users have stored.
func TestEveryKeyOfTheSettingsFileHasItsFlag(t *testing.T) {
	for _, name := range []string{"lint", "explain", "run", "test"} {
		cmd, _, err := newRoot(cli.Standard()).Find([]string{name})
		if err != nil {
			t.Fatal(err)
		}
		for _, key := range config.FlagsOf(name) {
			if cmd.Flag(key.Name) == nil {
				t.Errorf("sonde %s has no --%s", name, key.Name)
			}
		}
	}
}
