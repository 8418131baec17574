package docker

import (
	"slices"
	"strings"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/sonde/sonde/internal/node"
)

// Lookups implements [node.Isolated].
func (s *Sandbox) Lookups() (lookups []node.Lookup) {
	if s.options.AllowNetwork || s.pause == nil {
		return nil
	}
	var hosts []Host
	if s.services != nil {
		hosts = s.services.hosts()
	}
	queries, _ := s.pause.Queries() // a pod that has lost its helper reports that itself
	for _, query := range queries {
		var m dnsmessage.Message
		if m.Unpack(query) != nil {
			continue
		}
		// A resolver that found an IPv4 address in /etc/hosts may still ask for other types.
		for _, q := range m.Questions {
			l := node.Lookup{Name: strings.ToLower(strings.TrimSuffix(q.Name.String(), ".")), SRV: q.Type == dnsmessage.TypeSRV}
			l.OfService = slices.ContainsFunc(hosts, func(h Host) bool {
				return h.Name == l.Name || (l.SRV && strings.HasSuffix(l.Name, "._tcp."+h.Name))
			})
			if l.SRV || q.Type == dnsmessage.TypeA {
				lookups = append(lookups, l)
			}
		}
	}
	return lookups
}
