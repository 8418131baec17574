package proc

import (
	"fmt"
	"syscall"
	"testing"
)

func TestParseStatus(t *testing.T) {
	got := ParseStatus("Name:\tmy: app\nState:\tS (sleeping)\nPid:\t7\nPPid:\t1\nUid:\t0\t33\t33\t33\nThreads:\t1\n" +
		"SigBlk:\t0000000000000001\nSigIgn:\t0000000000000004\nSigCgt:\t0000000000004000\n")
	if want := (Process{PID: 7, Parent: 1, Name: "my: app", UID: 33, Handled: 0x4001}); got != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	if !got.Handles(syscall.SIGTERM) || !got.Handles(syscall.SIGHUP) || got.Handles(syscall.SIGQUIT) {
		t.Errorf("%x must handle TERM and HUP, and not QUIT", got.Handled)
	}
}

func TestParseListeners(t *testing.T) {
	got := ParseListeners(`  sl  local_address rem_address   st tx_queue rx_queue tr tm->when retrnsmt   uid  timeout inode
   0: 0100007F:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000     0        0 11 1
   1: 0100007F:1F90 0100007F:C000 01 00000000:00000000 00:00000000 00000000     0        0 12 1
   0: 00000000000000000000000001000000:0050 00000000000000000000000000000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 13 1
`)
	if want := "[{127.0.0.1:8080 11} {[::1]:80 13}]"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %s", got, want)
	}
}

func TestDescendants(t *testing.T) {
	all := []Process{
		{PID: 13, Parent: 11}, {PID: 10, Parent: 1}, {PID: 11, Parent: 10}, {PID: 12, Parent: 11, Zombie: true},
		{PID: 14, Parent: 1, Group: 11}, {PID: 20, Parent: 1, Group: 20},
	}
	var pids []int
	for _, p := range Descendants(all, 10, 11) {
		pids = append(pids, p.PID)
	}
	if want := "[11 14 13]"; fmt.Sprint(pids) != want {
		t.Errorf("got %v, want %s", pids, want)
	}
}
