package gitops

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"text/template"

	"github.com/Masterminds/sprig/v3"
	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	"sigs.k8s.io/yaml"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// An expander turns one ApplicationSet into its Applications.
type expander struct {
	Checkout
	spec       Object
	goTemplate bool
}

// applicationSet returns the Applications of the generators that can be expanded.
func applicationSet(o Object, c Checkout) (sources []Source, failure error) {
	x := expander{c, o.at("spec"), o.isTrue("spec", "goTemplate")}
	s := Source{Tool: Generated}
	for _, generator := range x.spec.Items("generators") {
		all, err := x.generate(generator)
		if len(s.Objects)+len(all) > maxApplications {
			return nil, errTooMany
		}
		for i := 0; i < len(all) && err == nil; i++ {
			var app Object
			if app, err = x.application(generator, all[i]); err == nil {
				s.Objects = append(s.Objects, app)
			}
		}
		failure = cmp.Or(failure, err)
	}
	return []Source{s}, failure
}

func (x expander) application(generator Object, p parameters) (Object, error) {
	app, err := jsonpatch.MergePatch(yamldoc.JSON(x.spec.at("template").Node),
		[]byte(`{"apiVersion": "argoproj.io/v1alpha1", "kind": "Application"}`))
	if err != nil || !x.spec.has("template") {
		return Object{}, text.Hint(errors.New("it has no template"), "add spec.template")
	}
	for _, pair := range yamldoc.Pairs(generator.Node) {
		if own := yamldoc.Get(pair.Value, "template"); yamldoc.IsMapping(own) {
			app, _ = jsonpatch.MergePatch(app, yamldoc.JSON(own)) // both are mappings
		}
	}
	if app, err = x.fillJSON(app, p); err != nil {
		return Object{}, err
	}
	patch, err := x.fill(x.spec.text("templatePatch"), p)
	if root := yamldoc.FirstRoot([]byte(patch)); err == nil && root != nil {
		app, err = jsonpatch.MergePatch(app, yamldoc.JSON(root))
	} else if err == nil {
		err = yamldoc.Check([]byte(patch))
	}
	return Object{Node: yamldoc.FirstRoot(app), File: x.spec.File, Locate: x.spec.at("template").Locate}, err
}

// jsonString matches a key or a value in JSON.
var jsonString = regexp.MustCompile(`"(\\.|[^"\\])*"`)

// fillJSON fills in each string by itself, as Argo CD does.
func (x expander) fillJSON(data []byte, p parameters) (filled []byte, failure error) {
	filled = jsonString.ReplaceAllFunc(data, func(quoted []byte) []byte {
		var s string
		_ = json.Unmarshal(quoted, &s) // it is JSON
		s, err := x.fill(s, p)
		failure = cmp.Or(failure, err)
		quoted, _ = json.Marshal(s) //nolint:errchkjson // a string always encodes
		return quoted
	})
	return filled, failure
}

var tag = regexp.MustCompile(`\{\{.*?\}\}`)

func (x expander) fill(s string, p parameters) (string, error) {
	if !strings.Contains(s, "{{") {
		return s, nil
	}
	if !x.goTemplate {
		return tag.ReplaceAllStringFunc(s, func(written string) string {
			if value, ok := p[strings.Trim(written, "{} ")]; ok {
				return fmt.Sprint(value)
			}
			return written
		}), nil
	}
	t := template.New("").Funcs(functions())
	for _, option := range x.spec.Items("goTemplateOptions") {
		if option.text() == "missingkey=error" || option.text() == "missingkey=zero" {
			t.Option(option.text())
		}
	}
	var out bytes.Buffer
	_, err := t.Parse(s)
	if err == nil {
		err = t.Execute(&out, p)
	}
	if err != nil {
		return "", text.Hint(fmt.Errorf("its template fails: %s", text.Shorten(err.Error(), 200)), "correct the template")
	}
	return out.String(), nil
}

// functions are those of Argo CD's templates. None reads the environment or the network.
var functions = sync.OnceValue(func() template.FuncMap {
	all := sprig.HermeticTxtFuncMap()
	all["normalize"] = normalize
	all["toYaml"] = func(v any) (string, error) {
		data, err := yaml.Marshal(v)
		return strings.TrimSuffix(string(data), "\n"), err
	}
	all["fromYaml"] = func(s string) (v any, err error) {
		err = yaml.Unmarshal([]byte(s), &v)
		return v, err
	}
	all["fromYamlArray"] = all["fromYaml"]
	return all
})

var notInName = regexp.MustCompile(`[^-a-z0-9.]`)

func normalize(name string) string {
	return strings.Trim(notInName.ReplaceAllString(strings.ToLower(name), "-"), "-.")
}
