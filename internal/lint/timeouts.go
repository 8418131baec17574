package lint

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// timeoutFlags are the flags that take a bare number of seconds. Any other
// program's timeout counts only if it has a unit.
var timeoutFlags = map[string][]string{
	"curl":                 {"-m", "--max-time", "--connect-timeout"},
	"wget":                 {"-T", "--timeout"},
	"nc":                   {"-w"},
	"pg_isready":           {"-t", "--timeout"},
	"redis-cli":            {"-t"},
	"mysqladmin":           {"--connect-timeout"},
	"rabbitmq-diagnostics": {"-t", "--timeout"},
	"celery":               {"-t", "--timeout"},
}

// implausibleLimit is the limit from which its author probably meant milliseconds.
const implausibleLimit = 500 * time.Second

func (c command) checkTimeouts(at manifest.Path, calls [][]string) {
	var longest time.Duration
	for _, call := range calls {
		if len(call) > 0 && !c.checkSondelet(at, call) {
			longest = max(longest, ownTimeout(call))
		}
	}
	if limit, reached := c.timesOutBy(longest); reached {
		hint := fmt.Sprintf("set timeoutSeconds to %d, or shorten the command's limit", longest/time.Second+1)
		if longest >= implausibleLimit {
			hint = fmt.Sprintf("the command counts in seconds, not in milliseconds: give it a limit below %s", text.Seconds(limit))
		}
		c.report(innerTimeout, at, fmt.Sprintf("times out after %s, and its command's own limit is %s: the command is killed before it can report or clean up, and its children are left running",
			text.Seconds(limit), text.Seconds(longest)), hint)
	}
}

func (c command) checkSleep(at manifest.Path, call []string) {
	if len(call) != 2 || program(call[0]) != "sleep" {
		return
	}
	sleep := duration(call[1], true)
	if limit, reached := c.timesOutBy(sleep); reached {
		c.report(innerTimeout, at, fmt.Sprintf("sleeps for %s and times out after %s, so %s", text.Seconds(sleep), text.Seconds(limit), c.effectOfFailures()),
			"remove the sleep; to wait before the first attempt, use initialDelaySeconds")
	}
}

func (c command) timesOutBy(d time.Duration) (limit time.Duration, reached bool) {
	limit = c.container.plan.Checks.Get(c.kind).Timeout
	return limit, d >= limit && !c.container.pod.rejected(c.handler.at.Key("timeoutSeconds"))
}

// ownTimeout returns the longest time limit in a command's arguments, or 0.
func ownTimeout(call []string) (longest time.Duration) {
	if len(call) < 2 {
		return 0
	}
	name := program(call[0])
	switch {
	case name == "timeout":
		return wrapperTimeout(call[1:])
	case strings.HasPrefix(name, "ping_liveness") || strings.HasPrefix(name, "ping_readiness") || name == "ping_sentinel.sh":
		// The scripts of the widely copied Redis charts take their timeout first.
		return duration(call[1], true)
	}
	for i, arg := range call {
		flag, value, joined := strings.Cut(arg, "=")
		if !joined && i+1 < len(call) {
			value = call[i+1]
		}
		if known := slices.Contains(timeoutFlags[name], flag); known || (strings.HasPrefix(flag, "-") && strings.HasSuffix(flag, "timeout")) {
			longest = max(longest, duration(value, known))
		} else if len(arg) > 2 && slices.Contains(timeoutFlags[name], arg[:2]) { // -m5
			longest = max(longest, duration(arg[2:], true))
		}
	}
	return longest
}

// wrapperTimeout reads the arguments of timeout(1).
func wrapperTimeout(args []string) time.Duration {
	for i := 0; i < len(args); i++ {
		if slices.Contains([]string{"-s", "--signal", "-k", "--kill-after"}, args[i]) {
			i++
		} else if !strings.HasPrefix(args[i], "-") {
			return duration(args[i], true)
		}
	}
	return 0
}

// duration returns 0 for what it cannot read.
func duration(s string, bareSeconds bool) time.Duration {
	if _, err := strconv.ParseFloat(s, 64); err == nil && bareSeconds {
		s += "s"
	}
	d, _ := time.ParseDuration(s)
	return d
}
