package fix

import (
	"context"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// A candidate is an edit of the chart that may give a setting.
type candidate struct {
	// root is the value that stands for the probe, the hook or the field.
	root        manifest.Path
	assignments []assignment
	// adjustable means that the probe that results may need more assignments.
	adjustable bool
	// template, if not nil, is a template of the chart with new lines.
	template *helm.File
}

// What charts call the values for each probe and field.
var (
	probeNames = map[health.Kind]*regexp.Regexp{
		health.Startup:   regexp.MustCompile(`(?i)start_?up`),
		health.Liveness:  regexp.MustCompile(`(?i)live`),
		health.Readiness: regexp.MustCompile(`(?i)readiness|ready`),
	}
	fieldNames = map[Field]*regexp.Regexp{
		InitialDelay:     regexp.MustCompile(`(?i)delay`),
		Timeout:          regexp.MustCompile(`(?i)timeout`),
		Period:           regexp.MustCompile(`(?i)period|interval`),
		FailureThreshold: regexp.MustCompile(`(?i)fail|threshold|retries`),
		Grace:            regexp.MustCompile(`(?i)grace`),
	}
	anyProbeName  = regexp.MustCompile(`(?i)probe|health|check`)
	lifecycleName = regexp.MustCompile(`(?i)lifecycle`)
	preStopName   = regexp.MustCompile(`(?i)pre_?stop`)
	strategyName  = regexp.MustCompile(`(?i)strategy`)
	switchName    = regexp.MustCompile(`(?i)enable`)
)

// A finder lists the candidates for one goal.
type finder struct {
	*goal
	output *helm.Output
	values *helm.Value
	// anchors are the values that the container's probes come from. The value for
	// another of its fields is likely to be near them.
	anchors []manifest.Path
	// keys are the values that exist, and those that the templates may read.
	keys []manifest.Path
	all  []candidate
}

func (s *search) finder(ctx context.Context, g *goal) *finder {
	f := &finder{goal: g, output: s.output, values: s.output.Release.Merged(), anchors: s.anchors(ctx, g)}
	f.listKeys()
	return f
}

func (s *search) anchors(ctx context.Context, g *goal) (all []manifest.Path) {
	container := manifest.Path{}.Key("containers").Index(0)
	if containerAt(&g.workload.Pod.Spec, g.part) != nil {
		container = g.part[:2]
	}
	for _, kind := range probeKinds {
		all = append(all, s.output.Sources(ctx, g.workload.Document, g.workload.Locate(container.Key(probeKey(kind))))...)
	}
	return all
}

// candidates returns the edits that the names and the sources of the values suggest, the likeliest first.
func (s *search) candidates(ctx context.Context, g *goal) []candidate {
	w, f := g.workload, s.finder(ctx, g)
	sources := func(path manifest.Path) []manifest.Path { return s.output.Sources(ctx, w.Document, w.Locate(path)) }
	kind, isProbe := probeKindOf(g.part)
	switch {
	case isProbe && manifest.ProbeOf(containerAt(&reread(g.before, w).Pod.Spec, g.part), kind) != nil:
		for _, root := range sources(g.part) {
			f.add(candidate{root: root, assignments: s.adjustments(ctx, g, s.output, root)})
		}
		if _, ok := g.value.(int32); ok {
			f.addScalars(sources(g.path))
			f.addFields(kind)
		}
		f.addProbes(kind)
	case isProbe:
		f.addProbes(kind)
	case inStrategy(g.part):
		f.addScalars(f.named(regexp.MustCompile(`(?i)` + g.part.LastKey())))
		for _, root := range f.named(strategyName) {
			f.addScalars([]manifest.Path{root.Join(g.part[1:])})
		}
	case len(g.part) == 1:
		f.addScalars(slices.Concat(sources(g.part), f.named(fieldNames[Grace])))
	default:
		f.addHooks(sources(g.part))
	}
	f.addEqualNumbers()
	return f.all
}

func (f *finder) add(c candidate) {
	same := func(other candidate) bool {
		return slices.EqualFunc(other.assignments, c.assignments, assignment.equal)
	}
	if len(c.assignments) > 0 && !slices.ContainsFunc(f.all, same) {
		f.all = append(f.all, c)
	}
}

// addScalars tries the setting's number in each of the values.
func (f *finder) addScalars(paths []manifest.Path) {
	for _, path := range paths {
		if typ := f.typeAt(path); typ == yamldoc.Null || typ == yamldoc.Number || typ == yamldoc.String {
			f.add(candidate{root: path, assignments: []assignment{{path, toJSON(f.value)}}})
		}
	}
}

// addFields tries the values that are named after a field of the probe.
func (f *finder) addFields(kind health.Kind) {
	field := f.path.LastKey()
	f.addScalars(slices.DeleteFunc(f.named(fieldNames[Field(field)]), func(path manifest.Path) bool {
		return !probeNames[kind].MatchString(path.String()) && (!anyProbeName.MatchString(path.String()) || namesAProbe(path))
	}))
	for _, root := range f.named(probeNames[kind]) {
		if f.typeAt(root) == yamldoc.Mapping {
			f.addScalars([]manifest.Path{root.Key(field)})
		}
	}
}

func namesAProbe(path manifest.Path) bool {
	return slices.ContainsFunc(probeKinds, func(kind health.Kind) bool { return probeNames[kind].MatchString(path.String()) })
}

// addProbes tries the values that are named after the probe: as a switch, and as
// a block that the template passes on.
func (f *finder) addProbes(kind health.Kind) {
	for _, root := range f.named(probeNames[kind]) {
		if f.typeAt(root) == yamldoc.Bool {
			f.add(candidate{root: root[:len(root)-1], assignments: []assignment{{root, toJSON(true)}}, adjustable: true})
			continue
		}
		i := slices.IndexFunc(f.keys, func(key manifest.Path) bool {
			return len(key) == len(root)+1 && key.HasPrefix(root) && switchName.MatchString(key.LastKey())
		})
		if i < 0 {
			f.addBlock(root, f.wanted())
			continue
		}
		on := assignment{f.keys[i], toJSON(true)}
		f.add(candidate{root: root, assignments: []assignment{on}, adjustable: true})
		// The template may fail, or print nothing, until the block has its fields.
		f.add(candidate{root: root, assignments: append([]assignment{on}, fieldsOf(root, f.wanted())...), adjustable: true})
	}
}

func (f *finder) addHooks(sources []manifest.Path) {
	hook := f.wanted()
	for _, root := range sources {
		f.addBlock(root, hook)
	}
	for _, root := range f.named(lifecycleName) {
		if f.typeAt(root) == yamldoc.String {
			f.addBlock(root, toJSON(object{{"preStop", hook}}))
		} else {
			f.addBlock(root.Key("preStop"), hook)
		}
	}
	for _, root := range f.named(preStopName) {
		f.addBlock(root, hook)
	}
}

// addBlock tries a mapping in a value. It never replaces text, which may hold
// template actions and comments.
func (f *finder) addBlock(root manifest.Path, block json.RawMessage) {
	switch v := f.values.At(root); f.typeAt(root) {
	case yamldoc.Null, yamldoc.Mapping:
		f.add(candidate{root: root, assignments: []assignment{{root, block}}, adjustable: v != nil && len(v.Below) > 0})
	case yamldoc.List:
		if len(v.Below) == 0 { // some charts write an unset block as []
			f.add(candidate{root: root, assignments: []assignment{{root, block}}})
		}
	case yamldoc.String:
		if v.Node.Value == "" {
			f.add(candidate{root: root, assignments: []assignment{{root, block}}})
			f.add(candidate{root: root, assignments: []assignment{{root, toJSON(toYAML(block))}}})
		}
	default:
	}
}

// addEqualNumbers tries the values that equal the field now, whatever their names.
func (f *finder) addEqualNumbers() {
	documents := documentsOf(f.before)
	now := yamldoc.At(yamldoc.FirstRoot(documents[f.workload.Document]), locate(f.workload, f.path))
	if _, ok := f.value.(int32); !ok || now == nil {
		return
	}
	f.addScalars(slices.DeleteFunc(slices.Clone(f.keys), func(path manifest.Path) bool {
		v := f.values.At(path)
		return v == nil || v.Node.Value != now.Value
	}))
}

func (f *finder) typeAt(path manifest.Path) yamldoc.Type {
	v := f.values.At(path)
	if v == nil {
		return yamldoc.Null
	}
	typ, _ := yamldoc.Value(v.Node)
	return typ
}

// named returns the keys whose last step matches, the nearest first.
func (f *finder) named(name *regexp.Regexp) (paths []manifest.Path) {
	for _, key := range f.keys {
		if name.MatchString(key.LastKey()) {
			paths = append(paths, key)
		}
	}
	return paths
}

// listKeys collects the keys, and sorts them by how near they are to the container.
func (f *finder) listKeys() {
	reads := f.output.Reads(f.workload.Document)
	// A template may read a key that is in no file, relative to a mapping that it was given.
	parents := []manifest.Path{reads.Prefix}
	for _, anchor := range f.anchors {
		for n := len(anchor) - 1; n > len(reads.Prefix); n-- {
			parents = append(parents, anchor[:n])
		}
	}
	var keys []manifest.Path
	for v := range f.values.All() {
		if v.Path.HasPrefix(reads.Prefix) || v.Path[0].Key == "global" {
			keys = append(keys, v.Path)
		}
		if n := len(v.Path) - 1; len(f.anchors) == 0 && v.Path.HasPrefix(reads.Prefix) && v.Path[n].Key == "resources" {
			parents = append(parents, v.Path[:n])
		}
	}
	keys = append(keys, reads.Paths...)
	for _, parent := range parents {
		for _, key := range reads.Keys {
			if lifecycleName.MatchString(key) || preStopName.MatchString(key) || key == string(Grace) || strings.HasSuffix(key, "Probe") {
				keys = append(keys, parent.Key(key))
			}
		}
	}

	seen, byNearness := map[string]bool{}, map[int][]manifest.Path{}
	for _, key := range keys {
		if name := key.String(); !seen[name] {
			nearness := f.nearness(key)
			seen[name], byNearness[nearness] = true, append(byNearness[nearness], key)
		}
	}
	for _, nearness := range slices.Backward(slices.Sorted(maps.Keys(byNearness))) {
		f.keys = append(f.keys, byNearness[nearness]...)
	}
}

// nearness is greater for a key that is beside an anchor, or that is named after
// the container or its workload.
func (f *finder) nearness(key manifest.Path) (score int) {
	for _, anchor := range f.anchors {
		common := 0
		for common < min(len(anchor), len(key))-1 && anchor[common] == key[common] {
			common++
		}
		score = max(score, 4*common)
	}
	names := f.workload.Name
	if c := containerAt(&f.workload.Pod.Spec, f.part); c != nil {
		names += " " + c.Name
	}
	for _, step := range key[:len(key)-1] {
		if !step.InList && strings.Contains(simplified(names), simplified(step.Key)) {
			score += 2
		}
	}
	return score - len(key)
}

// simplified makes repoServer and repo-server the same.
func simplified(name string) string { return strings.ToLower(separators.Replace(name)) }

var separators = strings.NewReplacer("-", "", "_", "")
