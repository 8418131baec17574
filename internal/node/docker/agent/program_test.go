package agent

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "assemble asm/*.s into asm/*.hex")

// hexDump matches a line of code in the assembler's listing.
var hexDump = regexp.MustCompile(`(?m)^\t0x[0-9a-f]{4} ([0-9a-f]{2}(?: [0-9a-f]{2}){0,15})  `)

func TestCodeMatchesSource(t *testing.T) {
	goroot, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	for arch, committed := range map[string]string{"amd64": amd64Code, "arm64": arm64Code} {
		asm := exec.Command("go", "tool", "asm", "-S", "-p", "main", "-o", filepath.Join(t.TempDir(), "agent.o"),
			"-I", filepath.Join(strings.TrimSpace(string(goroot)), "pkg", "include"),
			"-D", fmt.Sprint("REQUEST=", requestAddress), "-D", fmt.Sprint("BUFFER=", bufferAddress), "asm/"+arch+".s")
		asm.Env = append(os.Environ(), "GOOS=linux", "GOARCH="+arch)
		listing, err := asm.CombinedOutput()
		if err != nil || strings.Contains(string(listing), "\trel ") {
			t.Fatalf("%s must assemble, and need no linker: %v\n%s", arch, err, listing)
		}
		var code strings.Builder
		for _, line := range hexDump.FindAllSubmatch(listing, -1) {
			fmt.Fprintf(&code, "%s\n", line[1])
		}
		if *update {
			if err := os.WriteFile("asm/"+arch+".hex", []byte(code.String()), 0o644); err != nil {
				t.Fatal(err)
			}
		} else if code.String() != strings.ReplaceAll(committed, "\r", "") {
			t.Errorf("asm/%s.hex is not what its source gives; run go generate", arch)
		}
	}
}
