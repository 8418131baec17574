package diagnose

import (
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/probe"
)

type phase uint8

const (
	connecting phase = iota
	handshaking
	awaiting
)

// slowest returns the phase that used most of the time before the headers.
func slowest(p probe.Phases) phase {
	switch {
	case p.Connect >= max(p.TLS, p.FirstByte):
		return connecting
	case p.TLS >= p.FirstByte:
		return handshaking
	}
	return awaiting
}

func (c Case) tooSlow() Finding {
	if _, isExec := c.Prober.(*probe.Exec); isExec {
		return c.slow("the command did not finish", "the time to start the command counts too, and any time limit inside the command should be shorter")
	}
	switch slowest(c.Result.Phases) {
	case connecting:
		return c.slow("could not connect", "the app's queue of connections is full, or the address is wrong or behind a firewall")
	case handshaking:
		return c.slow("the TLS handshake did not finish", "the app is frozen or short of CPU, or the port does not speak TLS")
	default:
		return c.slow("the app accepted the connection, but the first byte of its answer did not come",
			"the handler is slow, or waits for a dependency or a free worker, or the app is frozen")
	}
}

func (c Case) slow(what, why string) Finding {
	cause := what + " within " + text.Seconds(c.Timeout)
	return found(cause, "%s: %s; if it only needs longer, raise %s", cause, why, c.wording("timeoutSeconds", "--timeout"))
}
