package lint

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/sonde/sonde/manifest"
)

// maxScript bounds the parser's recursion. Linux passes no longer argument.
const maxScript = 128 << 10

func parseScript(source string) (*syntax.File, error) {
	if len(source) > maxScript {
		return nil, errors.New("the script is too long to parse")
	}
	return syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(source), "")
}

// A $$ that is not the escape of a $(…), a ${…} or a $NAME.
var processID = regexp.MustCompile(`(^|[^$])\$\$($|[^$({\w?#@*!])`)

func (c command) checkScript() {
	source, at := c.argv[c.script], c.at.Index(c.script)
	extra := len(c.argv) - 1 - c.script
	// One item after a whole line is the script's name, and a script with $ may read the rest.
	named := extra == 1 && strings.Contains(source, " ")
	if extra > 0 && !named && !strings.Contains(source, "$") {
		c.flag(brokenScript, c.at.Index(c.script+1), "has further items after the script; the shell runs only the first item after -c, and ignores these",
			"join everything after -c into one item")
		return
	}
	if processID.MatchString(c.Exec.Command[c.script]) {
		c.flag(brokenScript, at, "has $$, which the kubelet turns into $ before the shell sees it", "write $$$$ for the shell's process ID")
	}
	if strings.Contains(source, "{{") || slices.ContainsFunc(c.argv[:c.script], func(arg string) bool { return program(arg) == "zsh" }) {
		return
	}
	file, err := parseScript(source)
	if fault, ok := errors.AsType[syntax.ParseError](err); ok && fault.Incomplete {
		// Only an open quote or block is an error in every shell.
		c.flag(brokenScript, at, fmt.Sprintf("has a script that never closes what its line %d opens, so the shell exits with an error", fault.Pos.Line()),
			"close the quote, bracket or block; in a YAML block that starts with >, lines are joined, so use |")
	}
	if err != nil || len(file.Stmts) == 0 {
		return
	}
	calls := callsIn(file)
	c.checkTimeouts(at, append(calls, c.argv[:c.script]))
	for _, statement := range file.Stmts {
		if call, ok := statement.Cmd.(*syntax.CallExpr); ok && !statement.Background && !slices.ContainsFunc(calls, exits) {
			c.checkSleep(at, words(call))
		}
	}
	if c.mayExitEarly(file, calls) {
		return
	}
	if cause := masking(file.Stmts); cause != "" {
		c.flag(maskedFailure, at, "passes whatever its check finds: "+cause, "end the script with the check itself, so that its exit code is the verdict")
	} else if call, ok := file.Stmts[len(file.Stmts)-1].Cmd.(*syntax.CallExpr); ok {
		c.checkCurl(at, words(call))
	}
}

// callsIn returns the words of every simple command.
func callsIn(n syntax.Node) (calls [][]string) {
	for n := range syntax.Preorder(n) {
		if call, ok := n.(*syntax.CallExpr); ok && len(call.Args) > 0 {
			calls = append(calls, words(call))
		}
	}
	return calls
}

// words returns a command's words without their quotes, with "$" for each expansion.
func words(call *syntax.CallExpr) []string {
	out := make([]string, len(call.Args))
	for i, word := range call.Args {
		out[i] = unquoted(word.Parts)
	}
	return out
}

func unquoted(parts []syntax.WordPart) string {
	var b strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			b.WriteString(part.Value)
		case *syntax.SglQuoted:
			b.WriteString(part.Value)
		case *syntax.DblQuoted:
			b.WriteString(unquoted(part.Parts))
		default:
			b.WriteByte('$')
		}
	}
	return b.String()
}

// mayExitEarly reports whether anything but the last command can decide the verdict.
func (c command) mayExitEarly(file *syntax.File, calls [][]string) bool {
	errExit := func(arg string) bool {
		return arg == "errexit" || (strings.HasPrefix(arg, "-") && strings.Contains(arg, "e"))
	}
	if len(file.Stmts) > 1 && slices.ContainsFunc(c.argv[:c.script], errExit) {
		return true
	}
	return slices.ContainsFunc(calls, func(call []string) bool {
		return (exits(call) && !succeeds(call)) || (call[0] == "set" && slices.ContainsFunc(call, errExit))
	})
}

// exits reports whether a command can end the script.
func exits(call []string) bool {
	return slices.Contains([]string{"exit", "exec", "source", ".", "eval", "trap", "return", "kill"}, call[0])
}

func succeeds(call []string) bool {
	return len(call) > 0 && (slices.Contains([]string{"true", ":", "echo", "printf"}, program(call[0])) || slices.Equal(call, []string{"exit", "0"}))
}

// alwaysSucceeds leaves out a write to a file, which is a check of the disk.
func alwaysSucceeds(s *syntax.Stmt) bool {
	call, ok := s.Cmd.(*syntax.CallExpr)
	return ok && !s.Negated && len(s.Redirs) == 0 && succeeds(words(call))
}

// masking returns why a script's exit code says nothing about its check, or "".
func masking(script []*syntax.Stmt) string {
	last := script[len(script)-1]
	checks := func(s *syntax.Stmt) bool { return !alwaysSucceeds(s) }
	// A loop that waits for the app fails by timing out.
	waits := func(s *syntax.Stmt) bool { _, ok := s.Cmd.(*syntax.WhileClause); return ok }
	binary, _ := last.Cmd.(*syntax.BinaryCmd)
	switch {
	case last.Negated || slices.ContainsFunc(script, waits):
	case last.Background:
		return "the check runs in the background, and the shell exits 0 at once"
	case alwaysSucceeds(last) && slices.ContainsFunc(script, checks):
		return "the exit code is the last command's, and that one always succeeds"
	case binary == nil:
	case binary.Op == syntax.OrStmt && alwaysSucceeds(binary.Y):
		return "the command after || succeeds when the check fails"
	case binary.Op == syntax.Pipe && findsItself(callsIn(binary)):
		return "ps lists the shell that runs this line, so grep always finds its own pattern"
	}
	return ""
}

func findsItself(pipeline [][]string) bool {
	if len(pipeline) != 2 || program(pipeline[0][0]) != "ps" || program(pipeline[1][0]) != "grep" || len(pipeline[0]) != 2 {
		return false
	}
	showsArguments := strings.ContainsAny(pipeline[0][1], "fx") && !strings.ContainsAny(pipeline[0][1], "co")
	args := slices.DeleteFunc(slices.Clone(pipeline[1][1:]), func(arg string) bool { return arg == "-q" || arg == "-i" })
	return showsArguments && len(args) == 1 && !strings.ContainsAny(args[0], `[]^$\`)
}

func (c command) checkCurl(at manifest.Path, call []string) {
	fails := func(arg string) bool {
		return strings.HasPrefix(arg, "--fail") || strings.Contains(arg, "$") && !strings.Contains(arg, "/") ||
			strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--") && strings.Contains(arg, "f")
	}
	if len(call) > 1 && program(call[0]) == "curl" && !slices.ContainsFunc(call, fails) {
		c.flag(curlWithoutFail, at, "runs curl without --fail, so it passes on a 500 too", "add --fail, or use an httpGet probe")
	}
}
