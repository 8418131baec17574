package podspec

import (
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sonde/sonde/internal/podspec/shell"
)

// lookingPrograms see whether a file or a process exists, or pass on what another found.
var lookingPrograms = []string{
	":", "true", "echo", "exit", "test", "[", "cat", "ls", "touch", "grep", "egrep", "wc", "head", "tail",
	"ps", "pgrep", "pidof", "kill", "killall", "pkill", "netstat", "ss",
}

// OnlyLooks reports whether the command can do no more than look at files, processes and
// ports. It neither asks the app nor reads a clock, so its result stays the same while the app hangs.
func OnlyLooks(command []string) bool {
	if len(command) < 3 || !shell.Is(command[0]) || !strings.HasSuffix(command[1], "c") {
		return len(command) > 0 && slices.Contains(lookingPrograms, path.Base(command[0]))
	}
	script, err := syntax.NewParser().Parse(strings.NewReader(command[2]), "")
	if err != nil {
		return false
	}
	looks := true
	syntax.Walk(script, func(n syntax.Node) bool {
		switch n := n.(type) {
		case *syntax.CallExpr:
			looks = looks && (len(n.Args) == 0 || slices.Contains(lookingPrograms, path.Base(n.Args[0].Lit())))
		case *syntax.ArithmExp, *syntax.ArithmCmd: // as in $((EPOCHSECONDS - last))
			looks = false
		}
		return looks
	})
	// Some files ask the app, or tell the time, and -nt compares two files that may both change.
	return looks && !slices.ContainsFunc([]string{"/dev/tcp", "/proc/uptime", " -nt ", " -ot "}, func(s string) bool {
		return strings.Contains(command[2], s)
	})
}

var (
	checksAge = regexp.MustCompile(`(?i)\b(date|stat|find|age)\b|mtime|heartbeat`)
	number    = regexp.MustCompile(`(-mmin\s+[-+]?)?\b(\d+)(s|m)?\b`)
)

// HeartbeatAge guesses the age at which a liveness command finds a heartbeat stale:
// the largest number in it that could be one. Use it only to lengthen a wait.
func HeartbeatAge(argv []string) (age time.Duration) {
	const longest = 5 * time.Minute
	command := strings.Join(argv, " ")
	for _, m := range number.FindAllStringSubmatch(command, -1) {
		n, _ := strconv.ParseInt(m[2], 10, 16) // too large a number gives the largest, which is left out
		d := time.Duration(n) * time.Second
		if m[1] != "" || m[3] == "m" {
			d *= 60
		}
		if d <= longest && (m[3] != "" || checksAge.MatchString(command)) {
			age = max(age, d)
		}
	}
	return age
}
