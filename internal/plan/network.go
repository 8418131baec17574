package plan

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/internal/podspec"
)

// An OutsideHost is a host that a pod's settings name, and that the pod cannot reach.
type OutsideHost struct {
	Name string
	// Port is 0 if the setting gives none.
	Port int
	// Where names the setting.
	Where string
}

// IsAddress reports whether the host is given as an IP address.
func (h OutsideHost) IsAddress() bool {
	_, err := netip.ParseAddr(h.Name)
	return err == nil
}

// isolated reports whether the pod can reach only what the run has.
func (p *Plan) isolated(spec *podspec.Spec) bool {
	inImage := p.Mode == Images || spec.Dependency && !p.options.Local
	return inImage && !p.options.AllowNetwork && !p.inCluster()
}

var (
	hostKey = regexp.MustCompile(`(?i)(host|hostname|server|broker|addr|address|endpoint|url|uri|dsn|node)(e?s)?$|^-h$`)
	// ownKey matches the settings that say where the app listens, or how others call it.
	ownKey    = regexp.MustCompile(`(?i)listen|bind|advertise|allowed|trusted|origin|cors|public|no_proxy|xmlns`)
	secretKey = regexp.MustCompile(`(?i)(pass|password|pwd|secret|token|key)$`)
	// hostName has a letter at the start of its last label, unlike a time or a version.
	hostName = regexp.MustCompile(`^([a-z0-9][a-z0-9_-]*\.)*[a-z][a-z0-9_-]*$`)
	// userInfoRest matches the text after a word that is part of a user or a password.
	userInfoRest = regexp.MustCompile(`^[^\s,;"']*@`)
	urlStart     = regexp.MustCompile(`://(\S*@)?$`)
)

// outsideHosts returns the hosts that the pod's settings name and that nothing in the run stands for.
func (c *catalog) outsideHosts(spec *podspec.Spec) (hosts []OutsideHost) {
	if !c.plan.isolated(spec) {
		return nil
	}
	for _, setting := range spec.Settings() {
		for _, ref := range setting.HostRefs() {
			if !namesHost(setting, ref) || spec.IsOwnName(ref.Host) ||
				slices.ContainsFunc(hosts, func(h OutsideHost) bool { return h.Name == ref.Host }) {
				continue
			}
			_, inRun := c.resolve(spec, ref.Host)
			onUsersNetwork := c.plan.options.JoinsNetwork && !strings.Contains(ref.Host, ".")
			host := OutsideHost{ref.Host, ref.Port, setting.Where}
			if !onUsersNetwork && (!inRun || host.IsAddress() || c.plan.supplied(spec, ref.Host)) {
				hosts = append(hosts, host)
			}
		}
	}
	return hosts
}

// namesHost reports whether the word is plainly another machine. It is strict,
// because the word is printed, and it may come from a Secret.
func namesHost(s podspec.Setting, ref podspec.HostRef) bool {
	ip, err := netip.ParseAddr(ref.Host)
	switch isIP := err == nil; {
	case isIP && (ip.IsLoopback() || ip.IsUnspecified()), !isIP && !hostName.MatchString(ref.Host),
		slices.Contains([]string{"localhost", "true", "false", "none"}, ref.Host),
		ownKey.MatchString(s.Key + " " + ref.Key), secretKey.MatchString(s.Key), secretKey.MatchString(ref.Key),
		userInfoRest.MatchString(s.Text[ref.End:]):
		return false
	case strings.HasSuffix(s.Text[:ref.Start], ":///"): // a path
		return false
	case ref.InURL && (ref.Port != 0 || urlStart.MatchString(s.Text[:ref.Start])), hostKey.MatchString(ref.Key):
		return true
	}
	// A low number after a short name is more often an image's tag than a port.
	const lowestPort = 80
	return ref.Port != 0 && (strings.Contains(ref.Host, ".") || ref.Key != "" && ref.Port >= lowestPort)
}
