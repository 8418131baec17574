package diagnose

import (
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"path"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/podspec/shell"
	"github.com/sonde/sonde/internal/quirk"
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
	case errors.Is(r.Err, probe.ErrOutputHeld):
		return Symptom{heldOutput, int(r.Outcome)}
	case len(c.Strays) > 0:
		return Symptom{strays, int(r.Outcome)}
	case timedOut(r.Err):
		return Symptom{kind: tooSlow}
	case r.Outcome == probe.Failure && echoedVariable(p.Command, r.Message) != "":
		return Symptom{kind: unexpanded}
	case r.Outcome == probe.Failure && refusedIPv6Port(p, r) != 0:
		return Symptom{refusedOnIPv6, refusedIPv6Port(p, r)}
	}
	return Symptom{}
}

// mentions searches the message, because an engine gives only the text of an error.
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

// lacksInterpreter recognises an execve that failed on a file that exists. runc and
// Sonde's shim report that as the command's own output.
func lacksInterpreter(p *probe.Exec, r *probe.Result) bool {
	rest, ok := strings.CutPrefix(strings.TrimSpace(r.Message), "exec ")
	return ok && strings.HasSuffix(rest, path.Base(p.Command[0])+": no such file or directory")
}

// notRun never quotes an argument or a whole line, because either may hold a password.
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
	case quirk.IsShellLine(program) && missing(r):
		f = found("the probe's command is a whole shell line in one argument", "the first argument is a whole shell line, which is neither split nor given to a shell; %s",
			c.wording(quirk.ShellLineFix, "leave out the quotes, or write -- sh -c 'THE LINE'"))
	case quirk.IsComposeWord(program):
		f = found("the probe's command starts with Compose's "+program, "%s is Compose's word, and is taken for the program; %s", program, quirk.ComposeWordFix)
	case !missing(r):
		f = found(quote(program)+" is not executable", "%s cannot be executed; chmod +x it for the app's user, give a script a #! line, and build a binary for this platform", quote(program))
	case shell.Is(program):
		f = found("there is no shell "+quote(program)+" "+where, "there is no shell %s %s; run the program without one, or %s", quote(program), where, install)
	default:
		f = found("there is no program "+quote(program)+" "+where, "there is no such program as %s %s; %s", quote(program), where, install)
	}
	if r.Outcome == probe.Error {
		f.Hint += "; " + quirk.Discarded(c.Kind)
	}
	return f
}

// echoedVariable returns a reference such as $PORT, ${PORT} or $(PORT) that is in
// an argument and in the output too, which shows that nothing expanded it.
func echoedVariable(argv []string, output string) string {
	if slices.ContainsFunc(argv, shell.Is) {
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
	return found("a variable in its command is not expanded", "a variable reached the command as written, since no shell runs it; %s", c.wording(
		`the kubelet expands only $(NAME), and only from a literal value in env; otherwise write ["sh", "-c", "THE LINE"] with $NAME`,
		"write -- sh -c 'THE LINE'"))
}

// children describes a list of processes. The list is empty where Sonde cannot see them.
func children(names []string) string {
	switch len(names) {
	case 0:
		return "a child"
	case 1:
		return "its child " + quote(names[0])
	}
	return fmt.Sprintf("its child %s (and %d more)", quote(names[0]), len(names)-1)
}

func (c Case) strays() Finding {
	if timedOut(c.Result.Err) {
		return found("the command timed out, and left a child running",
			"the command timed out, and %s outlived it, since only the command itself is killed; Sonde killed it, but in a cluster each attempt leaves one more, "+
				"and one that holds the output open delays the verdict by up to two minutes; start the last program with exec, and give it a time limit below %s",
			children(c.Strays), c.wording("timeoutSeconds", "--timeout"))
	}
	return c.notTheCause(found("the command left a child running",
		"the command ended, and %s outlived it; Sonde killed it, but in a cluster each attempt leaves one more; make the command wait for all that it starts", children(c.Strays)))
}

func (c Case) heldOutput() Finding {
	return c.notTheCause(found("a child of the command held its output open",
		"the command ended, but %s still held its output at the timeout; Sonde killed it, but containerd would wait for it, "+
			"and the kubelet would fail the probe two minutes later; make the command wait for all that it starts", children(c.Strays)))
}

// notTheCause clears the Cause if the command failed, because a leftover child is not
// why it failed.
func (c Case) notTheCause(f Finding) Finding {
	if !c.Result.Outcome.Passed() {
		f.Cause = ""
	}
	return f
}

// HeldHook explains a hook that waits for these children, or finds nothing if there are none.
func HeldHook(holders []string) Finding {
	if len(holders) == 0 {
		return Finding{}
	}
	return found("a child of the hook holds the hook's output open",
		"the hook's command has ended, but %s holds its output open, and containerd waits for that; start it with >/dev/null 2>&1 before the &", children(holders))
}
