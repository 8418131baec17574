package check

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

// An expectation replaces the kubelet's rule for what passes. The zero value keeps that rule.
type expectation struct {
	statuses   []statusRange
	statusList string // as the user wrote it
	body       *regexp.Regexp
}

type statusRange struct{ first, last int }

// parseStatuses reads a list such as "200,204,401-403,3xx".
func (e *expectation) parseStatuses(list string) error {
	e.statusList, e.statuses = list, nil
	for item := range strings.SplitSeq(list, ",") {
		item = strings.TrimSpace(item)
		first, last, isRange := strings.Cut(item, "-")
		if class, ok := strings.CutSuffix(strings.ToLower(item), "xx"); ok {
			first, last = class+"00", class+"99"
		} else if !isRange {
			last = first
		}
		from, fromErr := strconv.Atoi(first)
		to, toErr := strconv.Atoi(last)
		if fromErr != nil || toErr != nil || from < 100 || to > 599 || from > to {
			return text.Hint(fmt.Errorf("--expect-status: %q is not a status or a range of statuses", item), "write a list such as 200,204, 401-403 or 2xx")
		}
		e.statuses = append(e.statuses, statusRange{from, to})
	}
	return nil
}

func (e *expectation) parseBody(pattern string) (err error) {
	if pattern == "" {
		return text.Hint(errors.New("--expect-body is empty, so it would match every body"), "write ^$ to expect an empty body")
	}
	if e.body, err = regexp.Compile(pattern); err != nil {
		return text.Hint(fmt.Errorf("--expect-body: %w", err), `write a regular expression in RE2 syntax; put \ before characters such as ( and [`)
	}
	return nil
}

// allows reports whether any status from first to last is expected.
func (e *expectation) allows(first, last int) bool {
	return slices.ContainsFunc(e.statuses, func(r statusRange) bool { return r.first <= last && first <= r.last })
}

// judge applies the expectation to the kubelet's result. body is an HTTP response's
// body or a command's output.
func (e *expectation) judge(t *target, result probe.Result, body string) probe.Result {
	if t.isHTTP() && e.statuses != nil && result.Code != 0 && result.Outcome != probe.Error {
		if e.allows(result.Code, result.Code) {
			result.Outcome, result.Message = probe.Success, body
		} else {
			result.Outcome, result.Message = probe.Failure, fmt.Sprintf("the status is %d, and --expect-status is %s", result.Code, e.statusList)
		}
	}
	// $ does not match before a final line end, and most bodies have one.
	if t.hasBody() && e.body != nil && result.Outcome.Passed() && !e.body.MatchString(body) && !e.body.MatchString(strings.TrimRight(body, "\r\n")) {
		what := "body"
		if !t.isHTTP() {
			what = "output"
		}
		result.Outcome, result.Message = probe.Failure, fmt.Sprintf("--expect-body does not match the %s: %s", what, body)
		if result.Truncated {
			result.Message = fmt.Sprintf("--expect-body does not match the first 10 KiB of the %s, and the rest is not read: %s", what, body)
		} else if body == "" {
			result.Message = fmt.Sprintf("--expect-body does not match: the %s is empty", what)
		}
	}
	return result
}
