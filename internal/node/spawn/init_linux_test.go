package spawn_test

import (
	"bufio"
	"io"
	"os"
	"syscall"
	"testing"

	"github.com/sonde/sonde/internal/node/spawn"
)

func TestInitSurvivesASignalThatItDoesNotHandle(t *testing.T) {
	// Each script says "ready", and exits with 7 only if it outlives the signal.
	const untilTraced = `echo ready; until grep -q 'TracerPid:.[1-9]' /proc/$$/status; do sleep 0.05; done; sleep 0.3; exit 7`
	for name, tt := range map[string]struct {
		script string
		want   int
	}{
		"no handler":           {untilTraced, 7},
		"it raises it again":   {`trap 'trap - TERM; kill $$; exit 7' TERM; echo ready; while :; do sleep 0.05; done`, 7},
		"a handler that exits": {`trap 'exit 143' TERM; echo ready; while :; do sleep 0.05; done`, 143},
	} {
		t.Run(name, func(t *testing.T) {
			r, w := io.Pipe()
			p, err := spawn.Start(spawn.Command{Argv: []string{"/bin/sh", "-c", tt.script}, Env: os.Environ(), Stdout: w, Stderr: io.Discard})
			if err != nil {
				t.Fatal(err)
			}
			defer p.Kill()
			if _, err := bufio.NewReader(r).ReadString('\n'); err != nil {
				t.Fatal(err)
			}
			p.Signal(syscall.SIGTERM, spawn.Init)
			if exit := p.Wait(); exit.Code != tt.want || exit.Signaled {
				t.Errorf("got %+v, want code %d", exit, tt.want)
			}
		})
	}
}
