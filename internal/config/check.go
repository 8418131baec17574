package config

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sonde/sonde/internal/app/traffic"
	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// A checker compares a file with the format, and collects every difference.
type checker struct {
	file string
	errs []error
}

func (c *checker) fail(at *yaml.Node, hint, format string, args ...any) {
	c.errs = append(c.errs, &manifest.Error{Position: position(c.file, at), Message: fmt.Sprintf(format, args...), Hint: hint})
}

func position(file string, n *yaml.Node) manifest.Position {
	return manifest.Position{File: file, Line: n.Line, Column: n.Column}
}

// value checks n, the value of key. name is what messages call it.
func (c *checker) value(n *yaml.Node, key *Key, name string) {
	switch key.typ {
	case typeSection:
		c.section(n, key, name)
	case typeNamed:
		for _, pair := range c.mapping(n, name) {
			c.value(pair.Value, key.each, pair.Name())
		}
	case typePolicy:
	case typeWords:
		if len(yamldoc.Items(n)) == 0 {
			c.fail(n, `write [./server, --port, "8080"], or [sh, -c, LINE] for a shell line`, "%s must be a list of a program and its arguments", name)
		}
		for _, item := range yamldoc.Items(n) {
			c.isScalar(item, "an item of "+name)
		}
	case typeList, typePairs:
		c.list(n, key, name)
	case typeRequests:
		for _, item := range itemsOf(n) {
			c.request(item, key)
		}
	default:
		c.scalar(n, key, name)
	}
}

func (c *checker) mapping(n *yaml.Node, name string) []yamldoc.Pair {
	if !yamldoc.IsMapping(n) && !yamldoc.IsNull(n) {
		c.fail(n, "write its entries as KEY: VALUE, one to a line", "%s must be a mapping", name)
	}
	for _, key := range yamldoc.Repeated(n) {
		c.fail(key, "remove one of the two", "the key %q is written twice", key.Value)
	}
	return yamldoc.Pairs(n)
}

func (c *checker) section(n *yaml.Node, section *Key, name string) {
	for _, pair := range c.mapping(n, name) {
		key := section.find(pair.Name())
		switch reason, refused := commandLineOnly[pair.Name()]; {
		case key != nil && !yamldoc.IsNull(pair.Value):
			c.value(pair.Value, key, key.Name)
		case key != nil: // as when every line below a key is commented out
		case refused:
			c.fail(pair.Key, "give --"+pair.Name()+" on the command line", "this file cannot set %s, because %s", pair.Name(), reason)
		default:
			c.fail(pair.Key, suggest(pair.Name(), section), "unknown key %q", pair.Name())
		}
	}
}

func (c *checker) list(n *yaml.Node, key *Key, name string) {
	if key.typ == typePairs && yamldoc.IsMapping(n) {
		for _, pair := range c.mapping(n, name) {
			c.isScalar(pair.Value, fmt.Sprintf("the value of %q", pair.Name()))
		}
		return
	}
	for _, item := range itemsOf(n) {
		// --env takes a bare NAME from the user's environment, which may hold secrets.
		if c.scalar(item, key, "an item of "+name) && key.Secret && !strings.Contains(yamldoc.Text(item), "=") {
			c.fail(item, "add the value, or give --"+name+" on the command line", "an item of %s must be NAME=VALUE", name)
		}
	}
}

func (c *checker) request(n *yaml.Node, key *Key) {
	if !yamldoc.IsMapping(n) && (!c.scalar(n, key, "an item of request") || yamldoc.Text(n) == "none") {
		return
	}
	if _, err := traffic.ParseRequest(requestText(n)); err != nil {
		c.fail(n, "write GET /orders, or {method: POST, path: /orders, body: '{}'}", "this request cannot be sent: %v", err)
	}
}

// requestText gives an item of request as the flag takes it, which for a mapping is JSON.
func requestText(n *yaml.Node) string {
	if !yamldoc.IsMapping(n) {
		return yamldoc.Text(n)
	}
	var fields map[string]any
	if err := n.Decode(&fields); err != nil {
		return "{" // which does not parse
	}
	encoded, _ := json.Marshal(fields) // a key that is not text leaves nothing, which does not parse either
	return string(encoded)
}

func isList(n *yaml.Node) bool { return n != nil && yamldoc.Resolve(n).Kind == yaml.SequenceNode }

// itemsOf returns the items of a list, or else n alone.
func itemsOf(n *yaml.Node) []*yaml.Node {
	if isList(n) || yamldoc.IsNull(n) {
		return yamldoc.Items(n)
	}
	return []*yaml.Node{n}
}

func (c *checker) isScalar(n *yaml.Node, name string) bool {
	switch {
	case yamldoc.IsNull(n):
		c.fail(n, `write "" for empty text`, "%s is missing", name)
	case yamldoc.Resolve(n).Kind != yaml.ScalarNode:
		c.fail(n, `if it is text that holds ": " or starts with a bracket, put it in quotes`, "%s must be a single value", name)
	default:
		return true
	}
	return false
}

func (c *checker) scalar(n *yaml.Node, key *Key, name string) bool {
	if !c.isScalar(n, name) {
		return false
	}
	value, want := yamldoc.Text(n), ""
	switch typ, _ := yamldoc.Value(n); {
	case key.choices != nil && !slices.Contains(key.choices, value):
		want = "one of " + strings.Join(key.choices, ", ")
	case key.typ == typeBool && typ != yamldoc.Bool:
		want = "true or false"
	case key.typ == typeName && validation.IsDNS1123Subdomain(value) != nil:
		want = "a name of lower-case letters, digits and -"
	case key.typ == typeCount:
		if count, err := strconv.Atoi(value); err != nil || count < 1 || strconv.Itoa(count) != value {
			want = "a whole number above zero"
		}
	case key.typ == typeDuration:
		if d, err := time.ParseDuration(value); err != nil || d < 0 {
			want = "a time with its unit, such as 30s"
		}
	case value == "":
		want = "a value, or remove the key"
	}
	if want != "" {
		c.fail(n, "write "+want, "%s cannot be %q", name, text.Shorten(value, 40))
	}
	return want == ""
}

// suggest returns the hint for a key that section does not have.
func suggest(name string, section *Key) string {
	homes := []struct {
		section *Key
		place   string
	}{
		{format, "at the top level"},
		{format.find("test"), "under test, at the top level"},
		{format.find("lint"), "under lint"},
	}
	here, elsewhere, place := closest(name, section), "", ""
	for _, home := range homes {
		// An exact name in another section is a better guess than a similar name in this one.
		if key := closest(name, home.section); key != "" && home.section != section && (key == name || (here == "" && elsewhere == "")) {
			elsewhere, place = key, home.place
		}
	}
	switch {
	case elsewhere != "" && section == workloadFormat && section.find("test").find(elsewhere) != nil:
		return elsewhere + " belongs under this workload's test"
	case elsewhere != "":
		return elsewhere + " belongs " + place
	case here != "":
		return "did you mean " + here + "?"
	}
	var names []string
	for _, key := range section.keys {
		names = append(names, key.Name)
	}
	return "the keys here are " + strings.Join(names, ", ")
}

// closest returns the key of section that name was most likely meant as, or "".
func closest(name string, section *Key) (best string) {
	fold := strings.NewReplacer("-", "", "_", "").Replace
	name = fold(strings.ToLower(text.Shorten(name, 40)))
	limit := min(len(name)/3, 2) + 1
	for _, key := range section.keys {
		if d := levenshtein.ComputeDistance(name, fold(key.Name)); d < limit {
			best, limit = key.Name, d
		}
	}
	return best
}
