package manifest

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strconv"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/sonde/sonde/internal/apifield"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A decoder fills API types from a tree. It accepts what the API server's JSON
// decoder accepts, but goes on after a fault and knows where each one is.
type decoder struct {
	parameters parameters
	path       Path
	faults     []fault
	textBytes  int // of the values so far
}

type fault struct {
	cause        Cause
	path         Path
	node         *yaml.Node
	detail, hint string
}

// maxFaults is needed because aliases can repeat one fault a million times.
const maxFaults = 1000

func decodeInto[T any](d *decoder, n *yaml.Node, into *T) {
	d.decode(n, reflect.ValueOf(into).Elem())
}

// decode reports whether n had the type of v. Null leaves v as it is.
func (d *decoder) decode(n *yaml.Node, v reflect.Value) bool {
	typ, text := d.parameters.value(n)
	if typ == yamldoc.Null {
		return true
	}
	if d.textBytes += len(text); v.Kind() == reflect.Pointer {
		target := reflect.New(v.Type().Elem())
		ok := d.decode(n, target.Elem())
		// Keep a struct of the wrong type, so that a probe still shows which handler it has.
		if ok || target.Elem().Kind() == reflect.Struct {
			v.Set(target)
		}
		return ok
	}
	ok := true
	switch custom, isCustom := v.Addr().Interface().(json.Unmarshaler); {
	case isCustom:
		ok = decodeCustom(custom, typ, text)
	case v.Kind() == reflect.Struct && typ == yamldoc.Mapping:
		d.fields(n, v)
	case v.Kind() == reflect.Map && typ == yamldoc.Mapping:
		d.entries(n, v)
	case v.Kind() == reflect.Slice && typ == yamldoc.List:
		d.items(n, v)
	default:
		ok = setScalar(v, typ, text)
	}
	if !ok {
		v.SetZero()
		d.wrongType(n, v.Type(), typ, text)
	}
	return ok
}

// Arithmetic on a quantity with a huge exponent takes very long.
var hugeExponent = regexp.MustCompile(`[eE][-+]?0*[1-9]\d{3}`)

func decodeCustom(v json.Unmarshaler, typ yamldoc.Type, text string) bool {
	if _, ok := v.(*resource.Quantity); ok && (len(text) > 100 || hugeExponent.MatchString(text)) {
		return false
	}
	literal := []byte(text)
	if typ == yamldoc.String {
		literal, _ = json.Marshal(text) //nolint:errchkjson // a string always encodes
	}
	return typ != yamldoc.List && typ != yamldoc.Mapping && v.UnmarshalJSON(literal) == nil
}

func setScalar(v reflect.Value, typ yamldoc.Type, text string) bool {
	switch {
	case v.Kind() == reflect.String && typ == yamldoc.String:
		v.SetString(text)
	case v.Kind() == reflect.Bool && typ == yamldoc.Bool:
		v.SetBool(text == "true")
	case v.CanInt() && typ == yamldoc.Number:
		i, err := strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(i)
		return err == nil
	case v.Type() == reflect.TypeFor[[]byte]() && typ == yamldoc.String:
		data, err := base64.StdEncoding.DecodeString(text)
		v.SetBytes(data)
		return err == nil
	default:
		return false
	}
	return true
}

func (d *decoder) below(step Step, do func()) {
	d.path = append(d.path, step)
	do()
	d.path = d.path[:len(d.path)-1]
}

// followsEmpty reports whether a repeated key has no value wherever it stands earlier.
func followsEmpty(mapping, key *yaml.Node) bool {
	for entry := range slices.Chunk(mapping.Content[:slices.Index(mapping.Content, key)], 2) {
		if entry[0].Value == key.Value && !yamldoc.IsNull(entry[1]) {
			return false
		}
	}
	return true
}

func (d *decoder) fields(n *yaml.Node, v reflect.Value) {
	fields := apifield.Indexes(v.Type())
	for _, key := range yamldoc.Repeated(n) {
		d.below(Step{Key: yamldoc.Resolve(key).Value}, func() {
			f := fault{cause: DuplicateKey, node: key, hint: "only the last one counts; merge them, or delete one"}
			if len(d.faults) < maxFaults && repeatsValue(yamldoc.Resolve(n), key) {
				f.detail, f.hint = ", with the same value", "delete one of them"
			} else if len(d.faults) < maxFaults && followsEmpty(yamldoc.Resolve(n), key) {
				f.detail, f.hint = ", after an empty one", "delete the empty one"
			}
			d.add(f)
		})
	}
	for _, pair := range yamldoc.Pairs(n) {
		name := pair.Name()
		d.below(Step{Key: name}, func() {
			if index, ok := fields[name]; ok {
				d.decode(pair.Value, v.FieldByIndex(index))
			} else if len(d.faults) < maxFaults {
				d.add(fault{cause: UnknownField, node: pair.Key, hint: suggest(name, v.Type())})
			}
		})
	}
}

// repeatsValue reports whether a key that a mapping repeats has the value that
// it had the first time.
func repeatsValue(mapping, key *yaml.Node) bool {
	var first *yaml.Node
	for entry := range slices.Chunk(mapping.Content, 2) {
		if entry[0] == key {
			return first != nil && sameText(first, entry[1])
		}
		if first == nil && entry[0].Value == key.Value {
			first = entry[1]
		}
	}
	return false
}

func sameText(a, b *yaml.Node) bool {
	return a.Kind == b.Kind && a.Tag == b.Tag && a.Value == b.Value && slices.EqualFunc(a.Content, b.Content, sameText)
}

func (d *decoder) entries(n *yaml.Node, v reflect.Value) {
	v.Set(reflect.MakeMap(v.Type()))
	for _, pair := range yamldoc.Pairs(n) {
		d.below(Step{Key: pair.Name()}, func() {
			if value := reflect.New(v.Type().Elem()).Elem(); d.decode(pair.Value, value) {
				v.SetMapIndex(reflect.ValueOf(pair.Name()).Convert(v.Type().Key()), value)
			}
		})
	}
}

func (d *decoder) items(n *yaml.Node, v reflect.Value) {
	items := yamldoc.Items(n)
	v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
	for i, item := range items {
		d.below(Step{Index: i, InList: true}, func() { d.decode(item, v.Index(i)) })
	}
}

func (d *decoder) add(f fault) {
	if len(d.faults) < maxFaults {
		f.path = slices.Clone(d.path)
		d.faults = append(d.faults, f)
	}
}

var placeholder = regexp.MustCompile(`\$\{.*\}|\{\{.*\}\}|^\$\w+$|^\$\(\w+\)$|^<[\w -]+>$`)

const placeholderHint = "Kubernetes does not fill in variables here; fill them in first, as with envsubst, and pass the result"

// wrongType writes its own message, because the API server's names Go types.
func (d *decoder) wrongType(n *yaml.Node, want reflect.Type, got yamldoc.Type, text string) {
	expected, hint := expectation(want, got, text)
	shown := yamldoc.Resolve(n).Value
	switch {
	case got == yamldoc.List:
		shown = "a list"
	case got == yamldoc.Mapping:
		shown = "a mapping"
	case d.mayBeSecret():
		shown = map[yamldoc.Type]string{yamldoc.Bool: "a boolean", yamldoc.Number: "a number", yamldoc.String: "text"}[got]
	case got == yamldoc.String:
		shown = fmt.Sprintf("%.80q", text)
	}
	f := fault{cause: WrongType, node: n, detail: fmt.Sprintf("Invalid value: %s: must be %s", shown, expected), hint: hint}
	if got == yamldoc.String && placeholder.MatchString(text) {
		f.cause, f.hint = Placeholder, placeholderHint
	}
	d.add(f)
}

func (d *decoder) mayBeSecret() bool {
	return slices.ContainsFunc(d.path, func(s Step) bool {
		return s.Key == "env" || s.Key == "httpHeaders" || s.Key == "command" || s.Key == "args" || s.Key == "exec"
	})
}

// expectation names the wanted type in plain words, with a hint on how to write it.
func expectation(want reflect.Type, got yamldoc.Type, text string) (expected, hint string) {
	switch kind := want.Kind(); {
	case want == reflect.TypeFor[intstr.IntOrString]():
		return "a port number or name", "write a whole number, such as 8080, or the name of one of the container's ports"
	case want == reflect.TypeFor[resource.Quantity]():
		return "a quantity", "write it like 500m, 2 or 256Mi"
	case kind == reflect.String && (got == yamldoc.Bool || got == yamldoc.Number):
		return "a string", "put it in quotes: YAML reads bare numbers, and yes, no, on, off, true and false, as other types"
	case kind == reflect.String:
		return "a string", `write one value, in quotes if it holds ": " or starts with a bracket`
	case kind == reflect.Bool:
		return "true or false", "write true or false, without quotes"
	case kind == reflect.Int32 || kind == reflect.Int64:
		if _, err := strconv.Atoi(text); err == nil && got == yamldoc.String {
			return "a whole number", "remove the quotes"
		} else if err == nil {
			return fmt.Sprintf("a whole number that fits in %d bits", want.Bits()), "write a smaller number"
		}
		return "a whole number", "write digits alone, with no unit, fraction or name; times are in seconds"
	case kind == reflect.Slice && want.Elem().Kind() == reflect.String:
		return "a list", `write one item for each word, such as ["cat", "/tmp/ready"]`
	case kind == reflect.Slice:
		return "a list", `start each item with "- "`
	}
	return "a mapping", `indent its keys below it, as "key: value" with no "- " in front`
}
