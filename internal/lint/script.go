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

// The shell parser recurses, and takes several KiB of stack for each open
// bracket or block. These limits bound that.
const (
	maxScriptBytes    = 16 << 10
	maxScriptBrackets = 1000
)

func (c command) parseScript() (*syntax.File, error) {
	source := c.argv[c.script]
	if len(source) > maxScriptBytes || strings.Count(source, "(")+strings.Count(source, "{") > maxScriptBrackets {
		c.report(scriptTooLarge, c.at.Index(c.script),
			fmt.Sprintf("has a script of more than %d KiB or %d opening brackets, which Sonde does not check", maxScriptBytes>>10, maxScriptBrackets),
			"move the script to a file in the image or in a ConfigMap")
		return nil, errors.New("the script is too large")
	}
	return syntax.NewParser(syntax.Variant(syntax.LangBash)).Parse(strings.NewReader(source), "")
}

// processID matches a $$ that does not escape a $(…), a ${…} or a $NAME.
var processID = regexp.MustCompile(`(^|[^$])\$\$($|[^$({\w?#@*!])`)

func (c command) checkScript() {
	source, at := c.argv[c.script], c.at.Index(c.script)
	extra := len(c.argv) - 1 - c.script
	// The shell takes one more item as the script's name, and a script with $ may read the others.
	named := extra == 1 && strings.Contains(source, " ")
	if extra > 0 && !named && !strings.Contains(source, "$") {
		c.report(brokenScript, c.at.Index(c.script+1), "has further items after the script; the shell runs only the first item after -c, and ignores these",
			"join everything after -c into one item")
		return
	}
	if processID.MatchString(c.Exec.Command[c.script]) {
		c.report(brokenScript, at, "has $$, which the kubelet turns into $ before the shell sees it", "write $$$$ for the shell's process ID")
	}
	if strings.Contains(source, "{{") || slices.ContainsFunc(c.argv[:c.script], func(arg string) bool { return program(arg) == "zsh" }) {
		return
	}
	file, err := c.parseScript()
	if fault, ok := errors.AsType[syntax.ParseError](err); ok && fault.Incomplete {
		// Only an open quote or block is an error in every shell.
		c.report(brokenScript, at, fmt.Sprintf("has a script that never closes what its line %d opens, so the shell exits with an error", fault.Pos.Line()),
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
	c.checkUnreachable(at, file.Stmts)
	if call, ok := file.Stmts[0].Cmd.(*syntax.CallExpr); ok && len(file.Stmts) == 1 && len(call.Args) > 0 && len(file.Stmts[0].Redirs) == 0 && !file.Stmts[0].Negated {
		c.checkEmpty(at, words(call))
	}
	if pgrepFindsShell(file, source) {
		c.report(maskedFailure, at, "always finds its process: the pattern of pgrep -f also matches the shell that runs this script",
			"put one letter of the pattern in brackets, as in '[w]orker', or run pgrep without a shell")
		return
	}
	if c.mayExitEarly(file, calls) {
		return
	}
	if cause := masking(file.Stmts); cause != "" {
		c.report(maskedFailure, at, "passes whatever its check finds: "+cause, "end the script with the check itself, so that its exit code is the verdict")
	} else if call, ok := file.Stmts[len(file.Stmts)-1].Cmd.(*syntax.CallExpr); ok {
		c.checkCurl(at, words(call))
	}
}

// checkUnreachable looks for commands after a top-level exec or exit.
func (c command) checkUnreachable(at manifest.Path, script []*syntax.Stmt) {
	for _, s := range script[:len(script)-1] {
		call, ok := s.Cmd.(*syntax.CallExpr)
		if !ok || s.Background || len(call.Args) == 0 {
			continue
		}
		// Without a program, exec only redirects.
		if name := call.Args[0].Lit(); name == "exit" || (name == "exec" && len(call.Args) > 1) {
			c.report(unreachableCommand, at, fmt.Sprintf("has a script that ends at the %s on its line %d, so the commands after it never run", name, s.Pos().Line()),
				fmt.Sprintf("remove the word %s so that they run, or remove those commands", name))
			return
		}
	}
}

// pgrepFindsShell reports whether a condition of the script is a pgrep -f that
// matches the script's own text. A shell that runs pgrep last may replace itself
// with it, so only conditions count.
func pgrepFindsShell(file *syntax.File, source string) bool {
	for n := range syntax.Preorder(file) {
		var condition *syntax.Stmt
		switch n := n.(type) {
		case *syntax.BinaryCmd:
			if n.Op == syntax.AndStmt || n.Op == syntax.OrStmt {
				condition = n.X
			}
		case *syntax.IfClause:
			if len(n.Cond) == 1 {
				condition = n.Cond[0]
			}
		}
		if condition == nil {
			continue
		}
		if call, ok := condition.Cmd.(*syntax.CallExpr); ok && pgrepMatches(words(call), source) {
			return true
		}
	}
	return false
}

var pgrepFullFlag = regexp.MustCompile(`^(--full|-[ail]*f[ail]*)$`)

func pgrepMatches(call []string, commandLine string) bool {
	if len(call) != 3 || program(call[0]) != "pgrep" || !pgrepFullFlag.MatchString(call[1]) || strings.ContainsAny(call[2], "$^") {
		return false
	}
	matched, err := regexp.MatchString(call[2], commandLine)
	return err == nil && matched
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

// alwaysSucceeds is false for a write to a file, which checks the disk.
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
		c.report(curlWithoutFail, at, "runs curl without --fail, so it passes on a 500 too", "add --fail, or use an httpGet probe")
	}
}
