package lint

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// sondeletTimeout is the default of sondelet check --timeout.
const sondeletTimeout = time.Second

// checkSondelet looks at a call of sondelet, and reports whether it is one.
func (c command) checkSondelet(at manifest.Path, call []string) bool {
	if program(call[0]) != "sondelet" {
		return false
	}
	const hint = `write ["sondelet", "check", TARGET], with a target such as grpc://127.0.0.1:9000`
	args := call[1:]
	isTarget := func(arg string) bool {
		return arg == "--" || strings.Contains(arg, "://") || strings.Contains(arg, "$")
	}
	switch {
	case len(args) == 0:
		c.report(sondeletUsage, at, "runs sondelet with no command, so nothing is checked", hint)
	case args[0] != "check":
	case !slices.ContainsFunc(args, isTarget):
		c.report(sondeletUsage, at, "gives sondelet check no target, so "+c.effectOfFailures(), hint)
	default:
		if end := slices.Index(args, "--"); end >= 0 {
			args = args[:end]
		}
		c.checkSondeletTimeout(at, args)
	}
	return true
}

func (c command) checkSondeletTimeout(at manifest.Path, args []string) {
	written := flagValue(args, "--timeout")
	if strings.Contains(written, "$") {
		return
	}
	own := cmp.Or(duration(written, false), sondeletTimeout) + duration(flagValue(args, "--wait"), false)
	switch limit, reached := c.timesOutBy(own); {
	case reached:
		c.report(innerTimeout, at,
			fmt.Sprintf("times out after %s, and sondelet's own limit is %s: the kubelet stops sondelet before it can say why the check fails", text.Seconds(limit), text.Seconds(own)),
			fmt.Sprintf("set timeoutSeconds to %d, or pass a shorter --timeout", own/time.Second+1))
	case written == "" && limit > own+time.Second:
		c.report(innerTimeout, at,
			fmt.Sprintf("allows %s, but sondelet fails an answer that takes more than %s, its default --timeout", text.Seconds(limit), text.Seconds(sondeletTimeout)),
			fmt.Sprintf("pass --timeout %s", limit-time.Second))
	}
}

// flagValue returns the last value of a flag, or "".
func flagValue(args []string, name string) (value string) {
	for i, arg := range args {
		if joined, ok := strings.CutPrefix(arg, name+"="); ok {
			value = joined
		} else if arg == name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}
