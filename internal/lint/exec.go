package lint

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/quirk"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
	"github.com/sonde/sonde/probe"
)

// A command is the argument list of an exec probe or hook. A probe's has had its
// $(VARIABLES) expanded.
type command struct {
	*handler
	argv []string
	at   manifest.Path
	// script is the index of the argument that a shell runs, or -1.
	script int
}

var (
	// interpreters take code as arguments, where $ and | have a meaning of their own.
	interpreters = []string{
		"python", "node", "perl", "ruby", "php", "awk", "gawk", "jq", "expr", "su", "runuser", "ssh", "fish",
		"pwsh", "powershell", "cmd", "mongo", "mongosh", "psql", "gitlab-rails",
	}
	operators = []string{"|", "||", "&&", "&", ";", ">", ">>", "<", "2>", "2>&1", "&>"}

	shellVariable = regexp.MustCompile(`\$\{\w+|\$[A-Z_][A-Z0-9_]+`)
	variableName  = regexp.MustCompile(`^[A-Z_][A-Z0-9_]*$`)
	// spacedPath matches a Windows path, or a Unix path whose one space is in a folder's name.
	spacedPath = regexp.MustCompile(`^[A-Za-z]:[\\/].*\.\w+$|^/[\w./-]+ \w[\w.-]*/[\w./-]+$`)
)

// program returns the name in a path, without a version or ".exe".
func program(arg string) string {
	name := strings.ToLower(path.Base(strings.ReplaceAll(arg, `\`, "/")))
	return strings.TrimRight(strings.TrimSuffix(name, ".exe"), "0123456789.")
}

func (h *handler) command(argv []string) command {
	return command{handler: h, argv: argv, at: h.at.Key("exec", "command"), script: scriptIndex(argv)}
}

func (h *handler) checkExec() {
	exec, ok := h.container.plan.Checks.Get(h.kind).Prober.(*probe.Exec)
	if !ok || len(exec.Command) == 0 || h.container.pod.rejected(h.at.Key("exec")) {
		return
	}
	c := h.command(exec.Command)
	c.checkReferences()
	if c.checkProgram() {
		return
	}
	c.checkImage()
	if c.script >= 0 {
		c.checkScript()
		return
	}
	c.checkShellSyntax()
	c.checkTimeouts(c.at, [][]string{c.argv})
	c.checkEmpty(c.at, c.argv)
	c.checkSleep(c.at, c.argv)
	c.checkCurl(c.at, c.argv)
}

func isShell(arg string) bool { return shell.Is(program(arg)) }

// scriptIndex finds "sh -c SCRIPT", also behind a wrapper such as env or timeout.
func scriptIndex(argv []string) int {
	start := slices.IndexFunc(argv, isShell)
	hasC := false
	for i := start + 1; start >= 0 && i < len(argv); i++ {
		switch arg := argv[i]; {
		case strings.HasPrefix(arg, "--"):
		case strings.HasPrefix(arg, "-") || strings.HasPrefix(arg, "+"):
			hasC = hasC || strings.Contains(arg, "c")
			if strings.HasSuffix(arg, "o") { // -o pipefail
				i++
			}
		case hasC:
			return i
		default:
			return -1
		}
	}
	return -1
}

// checkProgram looks at the first item, and returns true if the command cannot start.
func (c command) checkProgram() bool {
	first := c.argv[0]
	var cause, hint string
	switch {
	case quirk.IsComposeWord(first):
		cause, hint = fmt.Sprintf("starts with Compose's %s, which the kubelet takes for the program", first), quirk.ComposeWordFix
	case first == "" && c.Exec.Command[0] == "":
		cause, hint = "has an empty program name", quirk.ShellLineFix
	case first == "exit" || first == "cd" || first == "source" || first == "exec" || (strings.Contains(first, "=") && !strings.ContainsAny(first, "/ ")):
		cause, hint = "starts with a word that only a shell knows", `write ["sh", "-c", "THE LINE"]`
	case quirk.IsShellLine(first) && !spacedPath.MatchString(first):
		cause, hint = "has a whole command line as its program name, and the kubelet neither splits it nor uses a shell", quirk.ShellLineFix
	default:
		return false
	}
	c.report(shellLine, c.at.Index(0), cause+"; it cannot start, so "+c.effectOfErrors(), hint)
	return true
}

// checkReferences looks at each $(NAME) that the kubelet would expand.
func (c command) checkReferences() {
	env := map[string]corev1.EnvVar{}
	for _, v := range c.container.Env {
		env[v.Name] = v
	}
	seen := map[string]bool{}
	for i, arg := range c.Exec.Command {
		for _, name := range references(arg) {
			v, defined := env[name]
			if seen[name] || (!defined && !variableName.MatchString(name) && (c.script >= 0 || strings.ContainsAny(name, " \t\n"))) {
				continue // such as a shell's $(hostname)
			}
			seen[name] = true
			c.checkReference(i, name, v, defined)
		}
	}
}

func references(s string) (names []string) {
	manifest.Expand(s, func(name string) (string, bool) {
		names = append(names, name)
		return "", false
	})
	return names
}

func (c command) checkReference(i int, name string, v corev1.EnvVar, defined bool) {
	hint := fmt.Sprintf(`let a shell read it, as in ["sh", "-c", "… $%s"], or give it a literal value under env`, name)
	effect := "reaches the command as written"
	if i == c.script {
		hint, effect = fmt.Sprintf("write ${%s}, which the shell reads from the environment", name), "reaches the shell, which runs it as a command"
	}
	report := func(rule *Rule, message string) {
		c.report(rule, c.at.Index(i), fmt.Sprintf("uses $(%s), %s", name, message), hint)
	}
	switch nested := references(v.Value); {
	case v.ValueFrom != nil && v.Value == "":
		report(emptyVariable, "which comes from valueFrom; in a probe the kubelet replaces it with nothing")
	case nested != nil:
		report(unexpandedVariable, fmt.Sprintf("whose value holds $(%s); in a probe the kubelet leaves that as written", text.Shorten(nested[0], 40)))
	case defined:
	case len(c.container.EnvFrom) > 0:
		report(unexpandedVariable, "which the kubelet does not look for in envFrom; it "+effect)
	default:
		report(unexpandedVariable, "which is not under env; it "+effect)
	}
}

func (c command) checkShellSyntax() {
	if slices.ContainsFunc(c.argv, func(arg string) bool { return slices.Contains(interpreters, program(arg)) }) {
		return
	}
	if len(c.argv) > 1 && isShell(c.argv[0]) && !strings.HasPrefix(c.argv[1], "/") && strings.Contains(c.argv[1], " ") {
		c.report(brokenScript, c.at.Index(1), "gives the shell a command line where it expects a file's name, so "+c.effectOfFailures(), `put "-c" before it, as an item of its own`)
		return
	}
	const useShell = `write ["sh", "-c", "THE LINE"]`
	for i, arg := range c.argv {
		if op := operatorIn(arg); op != "" && (op != ";" || program(c.argv[0]) != "find") {
			c.report(noShell, c.at.Index(i), fmt.Sprintf("has %q but no shell, so the program gets it as an argument, and the verdict is not the one you meant", op), useShell)
			return
		}
		if name := strings.Trim(shellVariable.FindString(arg), "${"); name != "" {
			c.report(noShell, c.at.Index(i), fmt.Sprintf("has $%s but no shell, so the program gets that text and not the value", name),
				fmt.Sprintf("write $(%s) and give it a literal value under env; or %s; or use an httpGet or grpc probe", name, useShell))
			return
		}
	}
}

func operatorIn(arg string) string {
	for _, op := range operators {
		if arg == op || (len(op) > 1 || op == "|") && strings.Contains(arg, " "+op+" ") {
			return op
		}
	}
	if strings.HasSuffix(arg, ">/dev/null") {
		return ">/dev/null"
	}
	return ""
}

func (c command) checkImage() {
	image, first := c.container.Image, c.argv[0]
	fromVolume := slices.ContainsFunc(c.container.VolumeMounts, func(m corev1.VolumeMount) bool {
		return strings.HasPrefix(first+"/", strings.TrimSuffix(m.MountPath, "/")+"/")
	})
	if !strings.Contains(image, "distroless") || strings.Contains(image, "debug") || fromVolume || (!isShell(first) && program(first) != "sleep") {
		return
	}
	hint := "use an httpGet, tcpSocket or grpc probe, or add sondelet to the image; sonde test tries the probe in the image"
	if c.Hook {
		hint = "use a sleep or httpGet action, which needs no program; sonde test tries the hook in the image"
	}
	c.report(shellNotInImage, c.at.Index(0),
		fmt.Sprintf("needs %s, which distroless images do not have; then it cannot start, so %s", program(first), c.effectOfErrors()), hint)
}

// checkEmpty looks at a command that is the whole probe, and that passes for as
// long as the container runs.
func (c command) checkEmpty(at manifest.Path, call []string) {
	const hint = "check something that the app must answer, or remove the probe"
	switch name, main := program(call[0]), c.container.Command; {
	case succeeds(call):
		c.report(emptyCheck, at, "runs a command that always succeeds, so it checks nothing", hint)
	case (name == "pgrep" || name == "pidof") && len(main) > 0 && call[len(call)-1] == path.Base(main[0]):
		c.report(emptyCheck, at, "only checks that the container's main process exists; the container ends without it anyway, and a hung process passes", hint)
	}
}
