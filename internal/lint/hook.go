package lint

import (
	"path"
	"slices"

	"mvdan.cc/sh/v3/syntax"
)

func (h *handler) checkHook() {
	h.checkHostAllowed()
	if h.Name() == "preStop" {
		h.checkSleep()
	}
	if h.Exec == nil || len(h.Exec.Command) == 0 || h.container.pod.rejected(h.at.Key("exec")) {
		return
	}
	c := h.command(h.Exec.Command)
	if c.checkProgram() {
		return
	}
	c.checkImage()
	if h.Name() == "postStart" && c.script >= 0 {
		c.checkBackground()
	}
}

// checkBackground looks for a background command that keeps the hook's output open.
// containerd ends an exec only when its output is closed, and a hook has no timeout.
func (c command) checkBackground() {
	file, err := c.parseScript()
	if err != nil {
		return
	}
	// With these commands, the script may end its children or redirect their output in another way.
	if slices.ContainsFunc(callsIn(file), func(call []string) bool { return slices.Contains([]string{"wait", "kill", "trap", "exec"}, call[0]) }) {
		return
	}
	holds := func(s *syntax.Stmt) bool { return s.Background && keepsOutput(s) && mayLast(s) }
	if slices.ContainsFunc(file.Stmts, holds) {
		c.report(heldHook, c.at.Index(c.script),
			"starts a background command that keeps the hook's output open; containerd waits for it, so the pod is not Ready for as long as it runs",
			"put >/dev/null 2>&1 before the &, or >/proc/1/fd/1 2>&1 for the container's log")
	}
}

// shortCommands end at once.
var shortCommands = []string{"touch", "echo", "printf", "mkdir",
	"rm", "mv", "cp", "ln", "chmod", "chown", "sed", "true"}

func mayLast(s *syntax.Stmt) bool {
	return slices.ContainsFunc(callsIn(s), func(call []string) bool {
		return !slices.Contains(shortCommands, path.Base(call[0]))
	})
}

// keepsOutput reports whether a statement keeps standard output or standard error.
// In a pipeline or a list, only the last command is judged.
func keepsOutput(s *syntax.Stmt) bool {
	if list, ok := s.Cmd.(*syntax.BinaryCmd); ok {
		return keepsOutput(list.Y)
	}
	moved := map[string]bool{}
	for _, r := range s.Redirs {
		fd := "1"
		if r.N != nil {
			fd = r.N.Value
		}
		switch to := r.Word.Lit(); {
		case r.Op == syntax.DplOut && (to == "1" || to == "2"):
			moved[fd] = moved[to]
		case r.Op == syntax.RdrAll, r.Op == syntax.AppAll, r.Op == syntax.DplOut && r.N == nil && to != "-":
			return false
		case r.Op == syntax.RdrOut, r.Op == syntax.AppOut, r.Op == syntax.DplOut:
			moved[fd] = true
		}
	}
	return !moved["1"] || !moved["2"]
}
