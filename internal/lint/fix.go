package lint

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/apifield"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/manifest"
)

// A fix is an edit that mends a finding in the only sensible way.
type fix struct {
	// at leads from the document's root to the key that is changed.
	at manifest.Path
	// apply returns what it changed, or "" if the text turns out to allow no certain fix.
	apply func(file *edit.File, doc int) (string, error)
}

// An Edit is a fix that FixFiles made, or failed to make.
type Edit struct {
	manifest.Position
	Rule *Rule
	// Change says what was done, unless Err says why it was not.
	Change string
	Err    error
}

// maxFixPasses bounds how often one fix may uncover another, as a misspelt probe
// hides the misspelt keys inside it.
const maxFixPasses = 4

// FixFiles makes every certain fix in the workloads' files. It leaves alone the
// findings that the policy or an annotation suppresses.
func FixFiles(workloads []*manifest.Workload, options Options) (edits []Edit) {
	options.Baseline, options.Scope, options.HideNotes = nil, nil, false
	done := map[string]bool{}
	for _, w := range workloads {
		if !done[w.File] {
			done[w.File], edits = true, append(edits, fixFile(w.File, options)...)
		}
	}
	return edits
}

func fixFile(name string, options Options) []Edit {
	// Opening a pipe again, as from <(kustomize build), would block.
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	data, err := os.ReadFile(name)
	if err != nil {
		return nil
	}
	fixed, edits := fixText(name, data, options)
	if bytes.Equal(fixed, data) {
		return edits
	}
	if err := edit.ReplaceFile(name, fixed); err != nil {
		for i := range edits {
			edits[i].Err = cmp.Or(edits[i].Err, err)
		}
	}
	return edits
}

func fixText(name string, data []byte, options Options) (fixed []byte, edits []Edit) {
	var failed []Edit
	for range maxFixPasses {
		file, err := edit.Open(data)
		if err != nil {
			break // lint reports a file that does not parse
		}
		before := len(edits)
		failed = nil
		for _, f := range Run(manifest.Parse(name, data), options).Findings {
			// An earlier edit may have moved the key, or mended it through an alias.
			if f.fix == nil || file.Get(f.Workload.Document, f.fix.at) == nil {
				continue
			}
			if change, err := f.fix.apply(file, f.Workload.Document); err != nil {
				failed = append(failed, Edit{Position: f.Position, Rule: f.Rule, Err: err})
			} else if change != "" {
				edits = append(edits, Edit{Position: f.Position, Rule: f.Rule, Change: change})
			}
		}
		if len(edits) == before {
			break
		}
		next, err := file.Bytes()
		if err != nil {
			return data, append(edits[:before], Edit{Position: edits[before].Position, Rule: edits[before].Rule, Err: err})
		}
		data = next
	}
	return data, append(edits, failed...)
}

// fixFor returns the fix for what package manifest found, or nil.
func (p *pod) fixFor(e *manifest.Error) *fix {
	if len(e.Field) == 0 {
		if strings.HasPrefix(e.Message, "kind: ") {
			return p.fixKind()
		}
		return nil
	}
	at, key := p.Locate(e.Field), e.Field[len(e.Field)-1].Key
	switch {
	case e.Cause == manifest.UnknownField:
		return fixKey(at, e.Field)
	case e.Cause == manifest.WrongType && (strings.HasSuffix(key, "Seconds") || strings.HasSuffix(key, "Threshold") || key == "seconds"),
		(e.Cause == manifest.WrongType || e.Cause == manifest.Invalid) && (key == "port" || key == "containerPort"):
		return fixNumber(at, key, e.Message)
	case e.Cause != manifest.Invalid:
	case key == "scheme" && strings.HasSuffix(e.Hint, "case matters"):
		return replaceText(at, func(scheme string) any { return strings.ToUpper(scheme) })
	case key == "successThreshold" && strings.HasSuffix(e.Message, "must be 1"):
		return setValue(at, 1)
	}
	return nil
}

func (p *pod) fixKind() *fix {
	// The object's root is above its pod spec: "spec", "template" and "jobTemplate" lead down from it.
	root := p.Path
	for len(root) > 0 && slices.Contains([]string{"spec", "template", "jobTemplate"}, root[len(root)-1].Key) {
		root = root[:len(root)-1]
	}
	return setValue(root.Key("kind"), p.Kind)
}

func setValue(at manifest.Path, value any) *fix {
	return &fix{at, func(file *edit.File, doc int) (string, error) {
		return fmt.Sprintf("set %s to %v", at[len(at)-1].Key, value), file.Set(doc, at, value)
	}}
}

// replaceText returns a fix that replaces a string, unless replace returns nil.
func replaceText(at manifest.Path, replace func(string) any) *fix {
	return &fix{at, func(file *edit.File, doc int) (string, error) {
		var old string
		if json.Unmarshal(file.Get(doc, at), &old) != nil || replace(old) == nil || replace(old) == old {
			return "", nil //nolint:nilerr // another type of value has no certain fix
		}
		return "corrected " + at[len(at)-1].Key, file.Set(doc, at, replace(old))
	}}
}

// fixNumber takes the quotes off a number, and turns a time such as 2m into seconds.
func fixNumber(at manifest.Path, key, message string) *fix {
	_, rest, _ := strings.Cut(message, `Invalid value: "`)
	written, _, _ := strings.Cut(rest, `"`)
	number, err := strconv.ParseInt(written, 10, 32)
	if d, notTime := time.ParseDuration(written); err != nil && notTime == nil && d%time.Second == 0 && strings.HasSuffix(key, "econds") {
		number, err = int64(d/time.Second), nil
	}
	if err != nil || number < 0 {
		return nil
	}
	return replaceText(at, func(old string) any {
		if old != written { // a Template's parameter
			return nil
		}
		return number
	})
}

// fixKey corrects the spelling of a key, or moves a probe's setting out of its handler.
func fixKey(at, field manifest.Path) *fix {
	key, parent := field[len(field)-1].Key, structAt(field[:len(field)-1])
	if parent == nil {
		return nil
	}
	_, isSetting := apifield.Indexes(reflect.TypeFor[corev1.Probe]())[key]
	if len(field) == 5 && strings.HasSuffix(field[2].Key, "Probe") && isSetting && apifield.Struct(reflect.TypeFor[corev1.Probe](), key) == nil {
		return moveKey(at, at[:len(at)-2].Key(key))
	}
	// Short keys are too alike: "post" can be "port" or "host".
	near := apifield.Near(key, apifield.Keys(parent), min(len(key)/6, 2))
	if len(near) != 1 {
		return nil
	}
	return &fix{at, func(file *edit.File, doc int) (string, error) {
		if file.Get(doc, at[:len(at)-1].Key(near[0])) != nil {
			return "", nil
		}
		return fmt.Sprintf("renamed %s to %s", key, near[0]), file.Rename(doc, at, near[0])
	}}
}

func moveKey(from, to manifest.Path) *fix {
	return &fix{from, func(file *edit.File, doc int) (string, error) {
		if file.Get(doc, to) != nil {
			return "", nil
		}
		value := file.Get(doc, from)
		var err error
		// Trying it first means that a refusal of either half changes nothing.
		move := func() {
			if err = file.Set(doc, to, value); err == nil {
				err = file.Delete(doc, from)
			}
		}
		if file.DryRun(doc, to[:len(to)-1], move); err == nil {
			move()
		}
		return fmt.Sprintf("moved %s out of %s", to[len(to)-1].Key, from[len(from)-2].Key), err
	}}
}

// structAt returns the type at a path in a pod spec, or nil if that is no struct.
func structAt(path manifest.Path) reflect.Type {
	t := reflect.TypeFor[corev1.PodSpec]()
	for _, step := range path {
		if t != nil && !step.InList {
			t = apifield.Struct(t, step.Key)
		}
	}
	return t
}
