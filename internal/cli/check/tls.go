package check

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"

	"github.com/sonde/sonde/internal/text"
)

type tlsFlags struct {
	verify                    bool
	ca, cert, key, serverName string
}

func (f tlsFlags) config() (*tls.Config, error) {
	// Naming a CA and then verifying nothing would be a false pass.
	config := &tls.Config{InsecureSkipVerify: !f.verify && f.ca == "", ServerName: f.serverName} //nolint:gosec // the kubelet's default
	if f.ca != "" {
		pem, err := os.ReadFile(f.ca)
		if err != nil {
			return nil, text.Hint(fmt.Errorf("--ca: %w", err), "name a PEM file of CA certificates")
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, text.Hint(fmt.Errorf("--ca: %s holds no certificate", f.ca), "name a PEM file, which starts with -----BEGIN CERTIFICATE-----")
		}
	}
	if (f.cert == "") != (f.key == "") {
		return nil, text.Hint(errors.New("--cert and --key must be given together"), "give both; they may name the same file")
	}
	if f.cert != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, f.key)
		if err != nil {
			return nil, text.Hint(fmt.Errorf("--cert %s and --key %s: %w", f.cert, f.key, err), "name a PEM certificate and its private key")
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return config, nil
}
