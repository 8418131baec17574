//go:build linux

package server

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"
)

const loopbackIndex = 1

// addRoute does what `ip route replace TO via GATEWAY` does, in the agent's own
// network namespace. With no gateway it does `ip route replace local TO dev lo`,
// after which the agent can listen on that address.
func addRoute(to, gateway netip.Addr) error {
	if !to.Is4() || gateway.Is6() {
		return errors.New("a route needs IPv4 addresses")
	}
	route := syscall.RtMsg{Family: syscall.AF_INET, Dst_len: 32, Protocol: syscall.RTPROT_STATIC}
	nextHop := attribute(syscall.RTA_OIF, uint32(loopbackIndex))
	route.Table, route.Type, route.Scope = syscall.RT_TABLE_LOCAL, syscall.RTN_LOCAL, syscall.RT_SCOPE_HOST
	if gateway.IsValid() {
		nextHop = attribute(syscall.RTA_GATEWAY, gateway.AsSlice())
		route.Table, route.Type, route.Scope = syscall.RT_TABLE_MAIN, syscall.RTN_UNICAST, syscall.RT_SCOPE_UNIVERSE
	}
	return netlink(syscall.RTM_NEWROUTE, syscall.NLM_F_CREATE|syscall.NLM_F_REPLACE, route,
		attribute(syscall.RTA_DST, to.AsSlice()), nextHop)
}

// attribute encodes one attribute of an rtnetlink(7) message.
func attribute[T uint8 | uint32 | [2]uint16 | []byte](kind uint16, value T) []byte {
	header := syscall.RtAttr{Len: uint16(syscall.SizeofRtAttr + binary.Size(value)), Type: kind}
	// These fail only for a type that has no fixed size.
	encoded, _ := binary.Append(nil, binary.NativeEndian, header)
	encoded, _ = binary.Append(encoded, binary.NativeEndian, value)
	return append(encoded, make([]byte, -len(encoded)&(syscall.RTA_ALIGNTO-1))...)
}

// netlink sends one request about a route or a rule to the kernel, and returns the
// error in its answer. The header of a rule has the same layout as that of a route.
func netlink(kind, flags uint16, header syscall.RtMsg, attributes ...[]byte) error {
	message, err := binary.Append(nil, binary.NativeEndian, struct {
		syscall.NlMsghdr
		syscall.RtMsg
	}{syscall.NlMsghdr{Type: kind, Flags: syscall.NLM_F_REQUEST | syscall.NLM_F_ACK | flags}, header})
	if err != nil {
		return err
	}
	for _, a := range attributes {
		message = append(message, a...)
	}
	binary.NativeEndian.PutUint32(message, uint32(len(message)))
	return os.NewSyscallError("netlink", exchange(message))
}

func exchange(message []byte) error {
	fd, err := syscall.Socket(syscall.AF_NETLINK, syscall.SOCK_RAW|syscall.SOCK_CLOEXEC, syscall.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer syscall.Close(fd)
	if err := syscall.Sendto(fd, message, 0, &syscall.SockaddrNetlink{Family: syscall.AF_NETLINK}); err != nil {
		return err
	}
	answer := make([]byte, os.Getpagesize())
	if _, err := syscall.Read(fd, answer); err != nil {
		return err
	}
	if code := int32(binary.NativeEndian.Uint32(answer[syscall.NLMSG_HDRLEN:])); code != 0 {
		return syscall.Errno(-code)
	}
	return nil
}
