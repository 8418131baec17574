//go:build e2e && unix

package verdicts_test

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"errors"
	"flag"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/spf13/cobra"

	"github.com/sonde/sonde/internal/backend/local"
	"github.com/sonde/sonde/internal/cli"
	"github.com/sonde/sonde/internal/cli/podflags"
	"github.com/sonde/sonde/internal/drill"
	"github.com/sonde/sonde/internal/drill/runner"
)

var recordAgain = flag.Bool("record", false, "make the records in testdata again, on the Docker engine")

const image = "sonde-puppet:recording"

func TestRecord(t *testing.T) {
	if !*recordAgain {
		t.Skip("only with -record")
	}
	const build = `CGO_ENABLED=0 GOOS=linux go build -o "$1/bin/puppet" ../../internal/puppet/cmd/puppet &&
		mkdir -m 1777 "$1/tmp" && tar -C "$1" -cf - . | docker import - "$2"`
	if out, err := exec.Command("sh", "-c", build, "sh", t.TempDir(), image).CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	for _, a := range apps(t) {
		t.Run(filepath.Base(a.file), func(t *testing.T) {
			t.Parallel()
			var zipped bytes.Buffer
			zip := must(gzip.NewWriterLevel(&zipped, gzip.BestCompression))
			err := errors.Join(json.NewEncoder(zip).Encode(a.record(t)), zip.Close())
			if err := errors.Join(err, os.WriteFile(a.file+".json.gz", zipped.Bytes(), 0o644)); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// record runs the app as sonde test does.
func (a app) record(t *testing.T) recording {
	cmd := &cobra.Command{}
	cmd.SetContext(t.Context())
	flags := podflags.AddFlags(cmd)
	if err := cmd.ParseFlags([]string{"--workload", "web"}); err != nil {
		t.Fatal(err)
	}
	manifests := bytes.NewReader(bytes.ReplaceAll(a.manifests, []byte("puppet:1"), []byte(image)))
	plan := must(flags.Plan(cmd, []string{"-"}, &cli.Streams{In: manifests, Out: io.Discard, Err: t.Output()}))
	started, spec := must(plan.Start(t.Context())), plan.Specs[0]
	backend := local.New(spec, local.InApp(started, spec), true)
	records, _, err := runner.Record(t.Context(), drill.NewSubject(spec, a.options(t), backend.Environment()), backend)
	if err := errors.Join(err, started.Close()); err != nil {
		t.Fatal(err)
	}
	return recording{backend.Environment(), records}
}
