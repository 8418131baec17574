//go:build unix

package podflags

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/manifest"
)

// variables returns those of --env-file and then of --env, so that the latter win.
// No error quotes a line, which may be a secret.
func (f *Flags) variables() ([]manifest.Variable, error) {
	var all []manifest.Variable
	for _, file := range f.envFiles {
		some, err := readEnvFile(file)
		if err != nil {
			return nil, err
		}
		all = append(all, some...)
	}
	for i, arg := range f.env {
		name, value, ok := strings.Cut(arg, "=")
		if !ok {
			value, ok = os.LookupEnv(name) // as with docker run
		}
		if !ok || name == "" {
			return nil, text.Hint(fmt.Errorf("--env number %d has no name or no value", i+1), "write it as --env NAME=VALUE")
		}
		all = append(all, manifest.Variable{Name: name, Value: value})
	}
	return all, nil
}

// readEnvFile does not expand $NAME, because passwords can contain dollar signs.
func readEnvFile(path string) ([]manifest.Variable, error) {
	data, err := os.ReadFile(path)
	if err == nil {
		data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	}
	if err != nil {
		return nil, text.Hint(fmt.Errorf("--env-file: %w", err), "name a text file of NAME=VALUE lines")
	}
	var variables []manifest.Variable
	for i, line := range strings.Split(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(data)), "\n") {
		if line = strings.TrimSpace(line); line == "" || line[0] == '#' {
			continue
		}
		name, value, ok := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		name = strings.TrimSpace(name)
		value, closed := unquote(value)
		if !ok || name == "" || strings.ContainsAny(name, " \t") || !closed {
			return nil, &manifest.Error{
				Position: manifest.Position{File: path, Line: i + 1, Column: 1},
				Message:  "this line is not NAME=VALUE", Hint: "keep each variable, and any quotes around its value, on one line",
			}
		}
		variables = append(variables, manifest.Variable{Name: name, Value: value})
	}
	return variables, nil
}

// unquote drops the quotes around a value, and a comment after it.
func unquote(raw string) (bare string, closed bool) {
	value := strings.TrimSpace(raw)
	if value == "" || (value[0] != '"' && value[0] != '\'') {
		bare, _, _ = strings.Cut(raw, " #")
		bare, _, _ = strings.Cut(bare, "\t#")
		return strings.TrimSpace(bare), true
	}
	for end := 1; end < len(value); end++ {
		if rest := strings.TrimSpace(value[end+1:]); value[end] == value[0] && (rest == "" || (rest[0] == '#' && value[end+1] != '#')) {
			return value[1:end], true
		}
	}
	return "", false
}
