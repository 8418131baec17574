//go:build linux

package server

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"syscall"
)

// A routeRequest is an rtnetlink(7) message with two attributes of four bytes.
type routeRequest struct {
	syscall.NlMsghdr
	syscall.RtMsg
	DestinationAttr syscall.RtAttr
	Destination     [4]byte
	NextHopAttr     syscall.RtAttr
	NextHop         [4]byte
}

// addRoute does what `ip route replace TO via GATEWAY` does, in the agent's own
// network namespace. With no gateway it does `ip route replace local TO dev lo`,
// after which the agent can listen on that address.
func addRoute(to, gateway netip.Addr) error {
	if !to.Is4() || gateway.Is6() {
		return errors.New("a route needs IPv4 addresses")
	}
	const attrSize, loopbackIndex = syscall.SizeofRtAttr + 4, 1
	r := routeRequest{
		NlMsghdr: syscall.NlMsghdr{
			Type:  syscall.RTM_NEWROUTE,
			Flags: syscall.NLM_F_REQUEST | syscall.NLM_F_ACK | syscall.NLM_F_CREATE | syscall.NLM_F_REPLACE,
		},
		RtMsg:           syscall.RtMsg{Family: syscall.AF_INET, Dst_len: 32, Protocol: syscall.RTPROT_STATIC},
		DestinationAttr: syscall.RtAttr{Len: attrSize, Type: syscall.RTA_DST}, Destination: to.As4(),
	}
	if gateway.IsValid() {
		r.Table, r.RtMsg.Type = syscall.RT_TABLE_MAIN, syscall.RTN_UNICAST
		r.NextHopAttr, r.NextHop = syscall.RtAttr{Len: attrSize, Type: syscall.RTA_GATEWAY}, gateway.As4()
	} else {
		r.Table, r.RtMsg.Type, r.Scope = syscall.RT_TABLE_LOCAL, syscall.RTN_LOCAL, syscall.RT_SCOPE_HOST
		r.NextHopAttr = syscall.RtAttr{Len: attrSize, Type: syscall.RTA_OIF}
		binary.NativeEndian.PutUint32(r.NextHop[:], loopbackIndex)
	}
	r.Len = uint32(binary.Size(r))
	message, err := binary.Append(nil, binary.NativeEndian, r)
	if err != nil {
		return err
	}
	return os.NewSyscallError("netlink", netlink(message))
}

// netlink sends one request to the kernel, and returns the error in its answer.
func netlink(message []byte) error {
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
