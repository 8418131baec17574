package diagnose

import (
	"errors"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/sonde/sonde/probe"
)

// A shell exits with these when it cannot run a command.
const (
	exitNotExecutable = 126
	exitNotFound      = 127
)

func (c Case) execSymptom(p *probe.Exec) Symptom {
	r := &c.Result
	switch {
	case len(p.Command) == 0:
		return Symptom{}
	case r.Outcome == probe.Error && (missing(r) || notExecutable(r)),
		r.Outcome == probe.Failure && (r.Code == exitNotFound || r.Code == exitNotExecutable || lacksInterpreter(p, r)):
		return Symptom{notRun, r.Code}
	case r.Outcome == probe.Error:
		return Symptom{}
	case len(c.Strays) > 0:
		return Symptom{strays, int(r.Outcome)}
	case timedOut(r.Err):
		return Symptom{class: tooSlow}
	case r.Outcome == probe.Failure && echoedVariable(p.Command, r.Message) != "":
		return Symptom{class: unexpanded}
	}
	return Symptom{}
}

// A container engine gives only the text of its runtime's error.
func mentions(r *probe.Result, phrases ...string) bool {
	message := strings.ToLower(r.Message)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(message, phrase) })
}

func missing(r *probe.Result) bool {
	return errors.Is(r.Err, exec.ErrNotFound) || errors.Is(r.Err, fs.ErrNotExist) || mentions(r, "not found in $path", "no such file or directory")
}

func notExecutable(r *probe.Result) bool {
	return errors.Is(r.Err, fs.ErrPermission) || mentions(r, "permission denied", "exec format error", "is a directory")
}

// lacksInterpreter recognises an execve that failed on a file that exists. runc
// reports that as the command's own output, and so does Sonde's shim as its error.
func lacksInterpreter(p *probe.Exec, r *probe.Result) bool {
	rest, ok := strings.CutPrefix(strings.TrimSpace(r.Message), "exec ")
	return ok && strings.HasSuffix(rest, path.Base(p.Command[0])+": no such file or directory")
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "ash", "dash", "ksh", "zsh"}, path.Base(program))
}

// notRun never quotes an argument, nor a whole line, which may hold a password.
func (c Case) notRun() Finding {
	p, _ := c.Prober.(*probe.Exec)
	r, program := &c.Result, p.Command[0]
	where, install := "on this host", "install it, or correct the name or PATH"
	if c.Place == InImage {
		where, install = "in the image", "add it to the image, or use an httpGet, tcpSocket or grpc probe, which needs nothing there"
	}
	var f Finding
	switch {
	case lacksInterpreter(p, r):
		f = found("the program's interpreter is missing",
			"%s is there, but the shell or loader that it needs is not %s; check its #! line, CRLF line ends, and the libc that it was built for", quote(program), where)
	case r.Code == exitNotFound:
		return found("a program that the command calls is missing (exit 127)",
			"exit 127 means that a program that the command calls was not found %s; %s", where, install)
	case r.Code == exitNotExecutable:
		return found("a program that the command calls cannot be run (exit 126)",
			"exit 126 means that a program that the command calls is not executable; chmod +x it, for the user that the app runs as")
	case strings.ContainsAny(program, " \t\n|;&<>") && missing(r):
		f = found("its command is a whole shell line in one argument", "the first argument is a whole shell line, which is neither split nor given to a shell; %s",
			c.words(`give each word its own item, or write ["sh", "-c", "THE LINE"]`, "leave out the quotes, or write -- sh -c 'THE LINE'"))
	case program == "CMD" || program == "CMD-SHELL":
		f = found("its command starts with Compose's "+program, "%s is Compose's word, and is taken for the program; remove CMD, or replace CMD-SHELL with sh and -c", program)
	case !missing(r):
		f = found(quote(program)+" is not executable", "%s cannot be executed; chmod +x it for the app's user, give a script a #! line, and build a binary for this platform", quote(program))
	case isShell(program):
		f = found("there is no shell "+quote(program)+" "+where, "there is no shell %s %s; run the program without one, or %s", quote(program), where, install)
	default:
		f = found("there is no program "+quote(program)+" "+where, "there is no such program as %s %s; %s", quote(program), where, install)
	}
	if r.Outcome == probe.Error {
		f.Hint += "; " + Discarded(c.Kind)
	}
	return f
}

// echoedVariable returns a reference such as $PORT, ${PORT} or $(PORT) that is in
// an argument and in the output too, which shows that nothing expanded it.
func echoedVariable(argv []string, output string) string {
	if slices.ContainsFunc(argv, isShell) {
		return ""
	}
	for _, arg := range argv {
		for _, rest := range strings.Split(arg, "$")[1:] {
			bare := strings.TrimLeft(rest, "{(")
			name := bare[:len(bare)-len(strings.TrimLeft(bare, "ABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789"))]
			reference := "$" + rest[:len(rest)-len(bare)] + name
			if len(name) > 1 && name[0] > '9' && strings.Contains(output, reference) {
				return reference
			}
		}
	}
	return ""
}

func (c Case) unexpanded() Finding {
	return found("a variable in its command is not expanded", "a variable reached the command as written, since no shell runs it; %s", c.words(
		`the kubelet expands only $(NAME), and only from a literal value in env; otherwise write ["sh", "-c", "THE LINE"] with $NAME`,
		"write -- sh -c 'THE LINE'"))
}

func (c Case) strays() Finding {
	names := slices.Compact(slices.Sorted(slices.Values(c.Strays)))
	for i, name := range names {
		names[i] = quote(name)
	}
	const effect = "Sonde killed it, but in a cluster each attempt leaves one more, and one that holds the output open delays the verdict"
	if timedOut(c.Result.Err) {
		return found("the command timed out, and left a child running",
			"the command timed out, and its child %s outlived it, since only the command itself is killed; %s; start the last program with exec, and give it a time limit below %s",
			shortList(names), effect, c.words("timeoutSeconds", "--timeout"))
	}
	f := found("the command left a child running",
		"a child of an exec probe, %s, outlived it; %s; make the command wait for all that it starts", shortList(names), effect)
	if !c.Result.Outcome.Passed() {
		f.Cause = "" // that is not why it failed
	}
	return f
}
