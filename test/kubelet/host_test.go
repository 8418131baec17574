//go:build e2e

package kubelet_test

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sonde/sonde/internal/puppet"
)

// Each recording has a port of its own, from 21000.
var recordedPort = regexp.MustCompile(`\b21[01]\d\d\b`)

// TestRecordingsOnTheHost runs the verdict recordings under "sonde run --local", with
// real processes and sockets. Timelines are left to virtual time, because a busy
// machine would shift them.
func TestRecordingsOnTheHost(t *testing.T) {
	bin := t.TempDir()
	build := exec.Command("go", "build", "-o", bin, "../../cmd/sonde", "../../internal/puppet/cmd/puppet")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	withFreePort := func(text string) string {
		port, err := puppet.FreePort()
		if err != nil {
			t.Fatal(err)
		}
		return recordedPort.ReplaceAllLiteralString(text, strconv.Itoa(port))
	}
	// The pods mostly wait, so run more at once than t.Parallel would.
	var wg sync.WaitGroup
	for _, r := range readRecordings(t, withFreePort) {
		if r.Kind == verdictKind {
			wg.Go(func() { t.Run(r.name, func(t *testing.T) { r.compare(t, runOnHost(t, bin, r)) }) })
			time.Sleep(200 * time.Millisecond)
		}
	}
	wg.Wait()
}

func runOnHost(t *testing.T, bin string, r recording) (lines []line) {
	logPath := filepath.Join(t.TempDir(), "log")
	cmd := exec.Command(filepath.Join(bin, "sonde"), "run", "--local", "--diagnose=false", "-o", "json", "--for", fmt.Sprint(r.Seconds+2, "s"), "-")
	cmd.Env = append(os.Environ(), "PUPPET_LOG="+logPath, "PATH="+bin+":"+os.Getenv("PATH"))
	var stderr bytes.Buffer
	cmd.Stdin, cmd.Stderr = bytes.NewReader(r.Pod), &stderr
	events, runErr := cmd.Output() // many of the pods are meant to fail
	log, err := os.ReadFile(logPath)
	if err != nil {
		t.Fatalf("the app never started: %v: %s", runErr, &stderr)
	}
	for text := range strings.Lines(string(log)) {
		l := decode[line](t, withoutRunDetails(text))
		l.At = decode[struct{ Time float64 }](t, text).Time
		lines = append(lines, l)
	}
	for text := range strings.Lines(string(events)) {
		l := decode[line](t, withoutRunDetails(text))
		l.At = float64(decode[struct{ Time time.Time }](t, text).Time.UnixMicro()) / 1e6
		lines = append(lines, l)
	}
	return lines
}
