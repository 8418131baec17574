package lint

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/cli"
)

// BenchmarkClusterDump lints the output of "kubectl get pods -A -o yaml". sys-MiB is all that the process has taken
// from the system so far, which bounds its peak from above.
func BenchmarkClusterDump(b *testing.B) {
	for _, pods := range []int{1000, 10000} {
		b.Run(fmt.Sprintf("pods=%d", pods), func(b *testing.B) {
			dump := writeDump(b, pods)
			for b.Loop() {
				streams := &cli.Streams{Out: io.Discard, Err: os.Stderr}
				if code := cli.Execute(context.Background(), New(streams), streams, []string{"--fail-on=note", "-o=json", dump}); code != 1 {
					b.Fatalf("exit %d", code)
				}
			}
			var memory runtime.MemStats
			runtime.ReadMemStats(&memory)
			b.ReportMetric(float64(memory.Sys>>20), "sys-MiB")
			if memory.Sys > 1<<30 {
				b.Error("took more than 1 GiB")
			}
		})
	}
}

func writeDump(b *testing.B, pods int) string {
	b.Helper()
	pod, err := os.ReadFile("testdata/pod.yaml")
	if err != nil {
		b.Fatal(err)
	}
	dump := []byte("apiVersion: v1\nitems:\n")
	for i := range pods {
		dump = append(dump, strings.ReplaceAll(string(pod), "SERIAL", strconv.Itoa(i))...)
	}
	dump = append(dump, "kind: List\nmetadata:\n  resourceVersion: \"\"\n"...)
	path := filepath.Join(b.TempDir(), "pods.yaml")
	if err := os.WriteFile(path, dump, 0o600); err != nil {
		b.Fatal(err)
	}
	b.SetBytes(int64(len(dump)))
	return path
}
