package agent

import (
	"bytes"
	"compress/gzip"
	"context"
	"crypto/sha256"
	"embed"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/node/proxy"
	"github.com/sonde/sonde/internal/text"
)

//go:embed wire/carry.go wire/message.go wire/session.go wire/stream.go
//go:embed server/copy.go server/isolate.go server/names.go
//go:embed server/processes.go server/route.go server/server.go server/services.go server/main/main.go
var source embed.FS

// prebuilt holds the programs of a release, gzipped, by processor. Other builds have none.
var prebuilt map[string][]byte

const (
	module    = "github.com/sonde/sonde"
	agentDir  = "internal/node/agent/"
	getGoHint = "install Go 1.26 or later, or use a release of Sonde, which has the agent built in"
)

// CheckArch returns an error unless the agent runs on that processor.
func CheckArch(arch string) error {
	if arch != "amd64" && arch != "arm64" {
		return fmt.Errorf("only amd64 and arm64 are supported, not %s", arch)
	}
	return nil
}

// Program returns the agent's executable for Linux on that processor. Unless this
// is a release, the first call on a machine calls building, builds the program
// with the user's Go, and keeps it in the user's cache folder.
func Program(ctx context.Context, arch string, building func()) ([]byte, error) {
	if compressed := prebuilt[arch]; compressed != nil {
		program, err := gzip.NewReader(bytes.NewReader(compressed))
		if err != nil {
			return nil, err
		}
		return io.ReadAll(program)
	}
	files, err := sourceFiles()
	if err != nil {
		return nil, err
	}
	cached := cachePath(files, arch)
	if program := readCache(cached); program != nil {
		return program, nil
	}
	building()
	program, err := build(ctx, files, arch)
	if err == nil && cached != "" {
		_ = writeCache(cached, program) // without a cache, the next run builds again
	}
	return program, err
}

// sourceFiles returns a module that holds the agent and requires no other, by path.
func sourceFiles() (map[string]string, error) {
	files := map[string]string{"go.mod": "module " + module + "\n\ngo 1.26\n", "internal/node/proxy/proxy.go": proxy.Source}
	return files, fs.WalkDir(source, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := source.ReadFile(name)
		files[agentDir+name] = string(content)
		return err
	})
}

// cachePath depends on the source, so that no Sonde runs another version's agent.
// It is empty if the user has no cache folder.
func cachePath(files map[string]string, arch string) string {
	dir, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	hash := sha256.New()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		fmt.Fprintf(hash, "%q %q\n", name, files[name])
	}
	return filepath.Join(dir, "sonde", fmt.Sprintf("agent-%x-%s", hash.Sum(nil)[:12], arch))
}

// readCache returns nil if the file is missing or damaged. The file is the
// program, followed by its SHA-256.
func readCache(path string) []byte {
	content, _ := os.ReadFile(path)
	end := len(content) - sha256.Size
	if end <= 0 || sha256.Sum256(content[:end]) != [sha256.Size]byte(content[end:]) {
		return nil
	}
	return content[:end]
}

func writeCache(path string, program []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	sum := sha256.Sum256(program)
	return os.WriteFile(path, slices.Concat(program, sum[:]), 0o600)
}

func build(ctx context.Context, files map[string]string, arch string) ([]byte, error) {
	goCommand, err := exec.LookPath("go")
	if err != nil {
		return nil, text.Hint(errors.New("cannot build Sonde's agent: go is not in PATH"), getGoHint)
	}
	dir, err := os.MkdirTemp("", "sonde-agent-")
	if err != nil {
		return nil, fmt.Errorf("cannot build Sonde's agent: %w", err)
	}
	defer os.RemoveAll(dir)
	for name, content := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			return nil, fmt.Errorf("cannot build Sonde's agent: %w", err)
		}
	}
	var firstFailure string
	// If the user's Go is too old, `go install` has downloaded the one that built Sonde.
	for _, toolchain := range []string{"local", runtime.Version()} {
		cmd := exec.CommandContext(ctx, goCommand, "build", "-trimpath", "-buildvcs=false", "-ldflags=-s -w", "-o", "agent", "./"+agentDir+"server/main")
		cmd.Dir = dir
		// The user's settings are for their own programs and their own processor.
		cmd.Env = append(cmd.Environ(), "GOOS=linux", "GOARCH="+arch, "GOAMD64=v1", "GOARM64=v8.0", "CGO_ENABLED=0",
			"GOFLAGS=-mod=mod", "GO111MODULE=on", "GOWORK=off", "GOPROXY=off", "GOTOOLCHAIN="+toolchain, "GOTMPDIR="+dir)
		output, err := cmd.CombinedOutput()
		if err == nil {
			return os.ReadFile(filepath.Join(dir, "agent"))
		}
		if firstFailure == "" {
			firstFailure = strings.TrimSpace(fmt.Sprintf("%v: %s", err, output))
		}
	}
	return nil, text.Hint(fmt.Errorf("cannot build Sonde's agent with %s: %s", goCommand, firstFailure), getGoHint)
}
