//go:build linux

package server

import (
	"encoding/binary"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
)

// maxQueries bounds the memory for an app that asks for ever new names.
const maxQueries = 256

// watchDNS keeps each distinct query that the pod sends to that address. Nothing
// answers them. A raw socket gets copies, and leaves port 53 free for the app.
func (s *server) watchDNS(at netip.Addr) error {
	conn, err := net.ListenIP("ip4:udp", &net.IPAddr{IP: at.AsSlice()})
	if err != nil {
		return err
	}
	const udpHeader, idLength = 8, 2
	go func() {
		for packet := make([]byte, 1500); ; {
			n, _, err := conn.ReadFromIP(packet)
			if err != nil {
				return
			}
			if n > udpHeader+idLength && binary.BigEndian.Uint16(packet[2:]) == dnsPort {
				s.addQuery(append(make([]byte, idLength), packet[udpHeader+idLength:n]...))
			}
		}
	}()
	return nil
}

func (s *server) addQuery(query []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	same := func(other []byte) bool { return slices.Equal(other, query) }
	if len(s.queries) < maxQueries && !slices.ContainsFunc(s.queries, same) {
		s.queries = append(s.queries, query)
	}
}

func (s *server) seenQueries() [][]byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.queries
}

// moveHost gives the names of one address to another. The pod's containers share the
// file through a bind mount, so it is written in place.
func moveHost(from, to netip.Addr) error {
	const file = "/etc/hosts"
	hosts, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	line := regexp.MustCompile(`(?m)^` + regexp.QuoteMeta(from.String()) + `\s`)
	return os.WriteFile(file, line.ReplaceAll(hosts, []byte(to.String()+"\t")), 0)
}
