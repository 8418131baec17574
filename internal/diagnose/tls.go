package diagnose

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"strings"
)

type tlsFault uint8

const (
	noTLSFault tlsFault = iota
	wrongName
	untrusted
	wantsCertificate
	handshakeRefused
)

func tlsFaultOf(err error) tlsFault {
	var name x509.HostnameError
	var verification *tls.CertificateVerificationError
	switch {
	case err == nil:
		return noTLSFault
	case errors.As(err, &name):
		return wrongName
	case errors.As(err, &verification):
		return untrusted
	}
	// crypto/tls does not export the type of an alert.
	_, alert, isAlert := strings.Cut(err.Error(), "remote error: tls: ")
	switch {
	case !isAlert:
		return noTLSFault
	case strings.Contains(alert, "certificate"):
		return wantsCertificate
	}
	return handshakeRefused
}

func (c Case) badTLS(fault tlsFault) Finding { return c.describeTLS(fault).asMismatch() }

func (c Case) describeTLS(fault tlsFault) Finding {
	const exempt = "serve health on a port that does not ask for one"
	switch fault {
	case wrongName:
		return found("the certificate is for another name",
			"the server's certificate is for another name; give that name with --server-name, or verify nothing, like the kubelet")
	case untrusted:
		return found("the certificate is not trusted",
			"the server's certificate has expired, or is not from a trusted CA; renew it or name its CA with --ca, or verify nothing, like the kubelet")
	case wantsCertificate:
		return found("the server wants a client certificate", "the server wants a client certificate that it trusts, and the kubelet never sends one; %s",
			c.wording(exempt+", or use an exec probe that has one", "give one with --cert and --key, or "+exempt))
	default:
		return found("the server refuses the TLS handshake",
			"the server refuses the TLS handshake: it may want a client certificate or a server name (SNI), and the kubelet sends neither; %s",
			c.wording(exempt, "give them with --cert and --key, or --server-name"))
	}
}
