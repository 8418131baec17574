package quirk

import "strings"

// safeSince follows the kubelet's SafeSysctlAllowlist, which Pod Security's
// baseline level also allows. The values are minor versions of Kubernetes.
var safeSince = map[string]int{
	"kernel.shm_rmid_forced":              0,
	"net.ipv4.ip_local_port_range":        0,
	"net.ipv4.tcp_syncookies":             0,
	"net.ipv4.ping_group_range":           18,
	"net.ipv4.ip_unprivileged_port_start": 22,
	"net.ipv4.ip_local_reserved_ports":    27,
	"net.ipv4.tcp_keepalive_time":         29,
	"net.ipv4.tcp_keepalive_intvl":        29,
	"net.ipv4.tcp_keepalive_probes":       29,
	"net.ipv4.tcp_fin_timeout":            29,
	"net.ipv4.tcp_rmem":                   32,
	"net.ipv4.tcp_wmem":                   32,
	"net.ipv4.tcp_slow_start_after_idle":  37,
	"net.ipv4.tcp_notsent_lowat":          37,
}

// SafeSysctl reports whether a default kubelet allows the sysctl, and from which minor
// version of Kubernetes. The name may have slashes in place of dots.
func SafeSysctl(name string) (since int, safe bool) {
	since, safe = safeSince[strings.ReplaceAll(name, "/", ".")]
	return since, safe
}
