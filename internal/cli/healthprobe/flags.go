package healthprobe

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"flag"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"
	"unicode"

	"google.golang.org/grpc/metadata"

	"github.com/sonde/sonde/internal/text/redact"
)

type options struct {
	addr, service, userAgent   string
	connectTimeout, rpcTimeout time.Duration
	metadata                   metadata.MD
	badHeader                  bool

	tls, noVerify                             bool
	caCert, clientCert, clientKey, serverName string

	alts, spiffe, gzip, verbose, version bool
}

// parse uses the standard flag package, as grpc-health-probe does. It takes one
// dash or two, and ignores everything from the first argument that is no flag.
func parse(args []string, usage io.Writer) (*options, error) {
	o := &options{metadata: metadata.MD{}}
	flags := flag.NewFlagSet("sondelet "+Command, flag.ContinueOnError)
	flags.SetOutput(usage)
	flags.StringVar(&o.addr, "addr", "", "`address` of the server, as HOST:PORT or unix:///PATH (required)")
	flags.StringVar(&o.service, "service", "", "`name` of the service to ask about; empty means the whole server")
	flags.StringVar(&o.userAgent, "user-agent", "grpc_health_probe", "`value` of the User-Agent header")
	flags.DurationVar(&o.connectTimeout, "connect-timeout", time.Second, "time limit for connecting")
	flags.DurationVar(&o.rpcTimeout, "rpc-timeout", time.Second, "time limit for the call")
	flags.Func("rpc-header", "`metadata` to send, as 'name: value' (repeatable)", o.addHeader)
	flags.BoolVar(&o.tls, "tls", false, "use TLS, and verify the server's certificate")
	flags.BoolVar(&o.noVerify, "tls-no-verify", false, "do not verify the server's certificate")
	flags.StringVar(&o.caCert, "tls-ca-cert", "", "PEM `file` of the CA certificates to trust")
	flags.StringVar(&o.clientCert, "tls-client-cert", "", "PEM `file` of a client certificate")
	flags.StringVar(&o.clientKey, "tls-client-key", "", "PEM `file` of the client certificate's key")
	flags.StringVar(&o.serverName, "tls-server-name", "", "server `name` to ask for and verify")
	flags.BoolVar(&o.alts, "alts", false, "not supported")
	flags.BoolVar(&o.spiffe, "spiffe", false, "not supported")
	flags.BoolVar(&o.gzip, "gzip", false, "compress the request, and accept a compressed reply")
	flags.BoolVar(&o.verbose, "v", false, "print the options and timings")
	flags.BoolVar(&o.version, "version", false, "print the version")
	return o, flags.Parse(args)
}

// addHeader returns no error, because the flag package would print the value with it.
func (o *options) addHeader(line string) error {
	name, value, found := strings.Cut(line, ":")
	o.metadata.Append(name, strings.TrimLeftFunc(value, unicode.IsSpace))
	o.badHeader = o.badHeader || !found
	return nil
}

// validate makes grpc-health-probe's checks in its order and with its words.
func (o *options) validate() error {
	needs := func(given, missing string) string { return "specified " + given + " without specifying " + missing }
	for _, rule := range []struct {
		broken  bool
		message string
	}{
		{o.badHeader, "invalid RPC header, expected 'key: value'"},
		{o.addr == "", "-addr not specified"},
		{o.connectTimeout <= 0, "-connect-timeout must be greater than zero (specified: " + o.connectTimeout.String() + ")"},
		{o.rpcTimeout <= 0, "-rpc-timeout must be greater than zero (specified: " + o.rpcTimeout.String() + ")"},
		{o.alts, "-alts is not supported: sondelet has no ALTS, so keep using grpc-health-probe for this server"},
		{o.spiffe, "-spiffe is not supported: sondelet has no SPIFFE, so keep using grpc-health-probe, or pass the SVID's files with -tls-client-cert and -tls-client-key"},
		{!o.tls && o.noVerify, needs("-tls-no-verify", "-tls")},
		{!o.tls && o.caCert != "", needs("-tls-ca-cert", "-tls")},
		{!o.tls && o.clientCert != "", needs("-tls-client-cert", "-tls")},
		{!o.tls && o.serverName != "", needs("-tls-server-name", "-tls")},
		{o.clientCert != "" && o.clientKey == "", needs("-tls-client-cert", "-tls-client-key")},
		{o.clientCert == "" && o.clientKey != "", needs("-tls-client-key", "-tls-client-cert")},
		{o.noVerify && o.caCert != "", "cannot specify -tls-ca-cert with -tls-no-verify (CA cert would not be used)"},
		{o.noVerify && o.serverName != "", "cannot specify -tls-server-name with -tls-no-verify (server name would not be used)"},
	} {
		if rule.broken {
			return errors.New(rule.message)
		}
	}
	return nil
}

func (o *options) redactor() *redact.Redactor {
	var secrets []string
	for name, values := range o.metadata {
		secrets = append(secrets, slices.DeleteFunc(slices.Clone(values), func(value string) bool { return redact.IsPublicHeader(name, value) })...)
	}
	return redact.New(secrets...)
}

// describe returns the lines that -v prints. Unlike grpc-health-probe's, they have no header values.
func (o *options) describe() []string {
	lines := []string{"parsed options:", fmt.Sprintf("> addr=%s conn_timeout=%v rpc_timeout=%v", o.addr, o.connectTimeout, o.rpcTimeout)}
	if len(o.metadata) > 0 {
		lines = append(lines, "> headers: "+strings.Join(slices.Sorted(maps.Keys(o.metadata)), ", "))
	}
	lines = append(lines, fmt.Sprint("> tls=", o.tls))
	if o.tls {
		lines = append(lines, fmt.Sprintf("  > no-verify=%v ", o.noVerify), "  > ca-cert="+o.caCert,
			"  > client-cert="+o.clientCert, "  > client-key="+o.clientKey, "  > server-name="+o.serverName)
	}
	return append(lines, "> alts=false", "> spiffe=false")
}

// tlsConfig has grpc-health-probe's error messages.
func (o *options) tlsConfig() (*tls.Config, error) {
	config := &tls.Config{InsecureSkipVerify: o.noVerify, ServerName: o.serverName} //nolint:gosec // the user asked for it
	if o.clientCert != "" {
		pair, err := tls.LoadX509KeyPair(o.clientCert, o.clientKey)
		if err != nil {
			return nil, fmt.Errorf("failed to load tls client cert/key pair. error=%w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if o.caCert != "" {
		pem, err := os.ReadFile(o.caCert)
		if err != nil {
			return nil, fmt.Errorf("failed to load root CA certificates from file (%s) error=%w", o.caCert, err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("no root CA certs parsed from file %s", o.caCert)
		}
	}
	return config, nil
}
