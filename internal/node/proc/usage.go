package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
)

// clockTick is the unit of the processor times in /proc, which is the same on every Linux.
const clockTick = 10 * time.Millisecond

// A Machine is the use of a machine since it started.
type Machine struct {
	// Busy and Idle are summed over all processors. The time of processes with a
	// lowered priority is idle time, since any other process can take it.
	Busy, Idle time.Duration
	// FreeMemory is in bytes.
	FreeMemory int64
}

// ParseMachine reads the texts of Linux's /proc/stat and /proc/meminfo.
func ParseMachine(stat, meminfo string) (m Machine, err error) {
	var user, nice, system, idle, iowait, irq, softirq, steal time.Duration
	_, err = fmt.Sscanf(stat, "cpu %d %d %d %d %d %d %d %d", &user, &nice, &system, &idle, &iowait, &irq, &softirq, &steal)
	m.Busy, m.Idle = (user+system+irq+softirq+steal)*clockTick, (nice+idle+iowait)*clockTick
	_, available, _ := strings.Cut(meminfo, "MemAvailable:")
	_, memoryErr := fmt.Sscanf(available, "%d kB", &m.FreeMemory)
	m.FreeMemory <<= 10
	return m, errors.Join(err, memoryErr)
}

// ThisMachine returns an error on any system but Linux.
func ThisMachine() (Machine, error) {
	stat, statErr := os.ReadFile("/proc/stat")
	meminfo, err := os.ReadFile("/proc/meminfo")
	if err = errors.Join(statErr, err); err != nil {
		return Machine{}, err
	}
	return ParseMachine(string(stat), string(meminfo))
}

// CPUTime returns the processor time of a process, with that of the children that it
// has reaped. It is 0 for a process that has ended.
func CPUTime(pid int) (total time.Duration) {
	const utime, cstime = 11, 14 // counted from the field after the name, which may hold anything
	stat, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	for i := utime; i <= cstime && i < len(fields); i++ {
		ticks, _ := strconv.Atoi(fields[i])
		total += time.Duration(ticks) * clockTick
	}
	return total
}
