package check

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/text/redact"
)

// maxSecretBytes is more than servers accept in a header.
const maxSecretBytes = 64 << 10

// headerFlags are the flags that add headers. An error never quotes their values,
// because a mistake may have put a secret there.
type headerFlags struct {
	literal, fromSource []string
	basicAuth           string
}

// build returns the headers, and a redactor for their values and the other secrets.
func (f headerFlags) build(secrets []string) (http.Header, *redact.Redactor, error) {
	header := http.Header{}
	for i, line := range f.literal {
		name, value, ok := splitHeader(line)
		if !ok {
			return nil, nil, text.Hint(fmt.Errorf("-H number %d is not a header", i+1), "write it as -H 'Name: value'")
		}
		header.Add(name, value)
		// Hints about redirects and certificates need to name the host.
		if !redact.IsPublicHeader(name, value) && !strings.EqualFold(name, "Host") {
			secrets = append(secrets, value)
		}
	}
	for i, line := range f.fromSource {
		name, value, ok := splitHeader(line)
		prefix, source := splitSource(value)
		if !ok || source == "" {
			return nil, nil, text.Hint(fmt.Errorf("--header-from number %d is not a header with a source", i+1),
				"write it as 'X-Api-Key: env:VARIABLE' or 'Authorization: Bearer file:/path'")
		}
		secret, err := readSecret(source)
		if err != nil {
			return nil, nil, fmt.Errorf("--header-from %s: %w", name, err)
		}
		header.Add(name, prefix+secret)
		secrets = append(secrets, secret)
	}
	if f.basicAuth != "" {
		value, err := basicAuth(f.basicAuth)
		if err != nil {
			return nil, nil, fmt.Errorf("--basic-auth: %w", err)
		}
		if header["Authorization"] != nil {
			return nil, nil, text.Hint(errors.New("--basic-auth and another flag both set the Authorization header"), "remove one of them")
		}
		header.Set("Authorization", value)
		secrets = append(secrets, value)
	}
	return header, redact.New(secrets...), nil
}

func splitHeader(line string) (name, value string, ok bool) {
	name, value, found := strings.Cut(line, ":")
	return name, strings.TrimSpace(value), found && httpguts.ValidHeaderFieldName(name)
}

// splitSource cuts value before its first word that is a source.
func splitSource(value string) (prefix, source string) {
	for i := range value {
		if (i == 0 || value[i-1] == ' ') && isSource(value[i:]) {
			return value[:i], value[i:]
		}
	}
	return value, ""
}

func isSource(s string) bool { return strings.HasPrefix(s, "env:") || strings.HasPrefix(s, "file:") }

func basicAuth(flag string) (string, error) {
	user, source, _ := strings.Cut(flag, ":")
	if !isSource(source) {
		return "", text.Hint(errors.New("the password must come from a variable or a file"), "write USER:env:VARIABLE or USER:file:/path")
	}
	password, err := readSecret(source)
	return "Basic " + base64.StdEncoding.EncodeToString([]byte(user+":"+password)), err
}

// readSecret reads "env:VARIABLE" or "file:PATH". It drops the line end and the
// byte order mark that editors add.
func readSecret(source string) (secret string, err error) {
	if variable, ok := strings.CutPrefix(source, "env:"); ok {
		if secret, ok = os.LookupEnv(variable); !ok {
			return "", text.Hint(fmt.Errorf("the variable %q is not set", variable), "set it in the container's environment, and write its name without $")
		}
	} else if secret, err = readStart(strings.TrimPrefix(source, "file:")); err != nil {
		return "", text.Hint(err, "name a file that this user can read")
	}
	if len(secret) > maxSecretBytes {
		return "", text.Hint(fmt.Errorf("%s is over the limit of %d KiB", source, maxSecretBytes>>10), "it must hold only the secret")
	}
	secret = strings.TrimRight(strings.TrimPrefix(secret, "\ufeff"), "\r\n")
	switch {
	case secret == "":
		return "", text.Hint(fmt.Errorf("%s is empty", source), "put the secret in it")
	case !httpguts.ValidHeaderFieldValue(secret):
		return "", text.Hint(fmt.Errorf("%s has several lines, or a control character", source), "it must hold only the secret, as one line of UTF-8")
	}
	return secret, nil
}

// readStart reads just enough of a file to tell whether it is over maxSecretBytes.
func readStart(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxSecretBytes+1))
	return string(data), err
}
