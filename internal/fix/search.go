package fix

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sonde/sonde/internal/source/helm"
	"github.com/sonde/sonde/internal/yaml/edit"
	"github.com/sonde/sonde/internal/yaml/yamldoc"
	"github.com/sonde/sonde/manifest"
)

// maxCandidates bounds the search for one setting. Each costs one to three runs of helm.
const maxCandidates = 16

var errNoValue = errors.New("no value reaches the field")

// A search finds the edits of a chart's values that give a workload some settings.
// Names only say which edits to try first. An edit is kept only if the chart then
// renders the wanted pod, and nothing else has changed.
type search struct {
	workload *manifest.Workload
	// output is the chart's output with the edits that were kept so far.
	output *helm.Output
	// random holds the places that differ from one render to the next. It is nil
	// until it is needed.
	random map[string]difference
	// computed holds what no edit for the current setting may repeat.
	computed []computed
}

// reach edits the values so that the output has the setting.
func (s *search) reach(ctx context.Context, wanted setting) error {
	g, err := newGoal(s.output.Text, s.workload, wanted)
	if err != nil || g.metBy(s.output.Text) {
		return err
	}
	s.computed = s.computedFor(ctx, g)
	if err = s.tryEach(ctx, g, s.candidates(ctx, g)); errors.Is(err, errNoValue) {
		err = s.tryEach(ctx, g, s.candidatesByUse(ctx, g))
	}
	return err
}

// tryEach keeps the first candidate that meets the goal and does no harm.
func (s *search) tryEach(ctx context.Context, g *goal, candidates []candidate) error {
	closest := errNoValue
	for _, c := range candidates[:min(len(candidates), maxCandidates)] {
		output, err := s.try(ctx, g, c)
		if err == nil {
			err = s.check(ctx, g, c, output)
		}
		if err == nil {
			s.output = output
			return nil
		} else if errors.Is(closest, errNoValue) {
			closest = err
		}
	}
	return closest
}

// try returns the output for a candidate if its part is as wanted.
func (s *search) try(ctx context.Context, g *goal, c candidate) (*helm.Output, error) {
	release := s.output.Release
	if c.template != nil {
		release = release.WithTemplate(*c.template)
	}
	output, err := s.renderWith(ctx, release, c.assignments)
	if err == nil && c.adjustable && !g.metBy(output.Text) {
		// A switch turns on a probe that has the chart's own settings.
		output, err = s.renderWith(ctx, output.Release, s.adjustments(ctx, g, output, c.root))
	}
	if err == nil && !g.metBy(output.Text) {
		err = errNoValue
	}
	return output, err
}

// check returns an error if a candidate that meets the goal does harm elsewhere.
func (s *search) check(ctx context.Context, g *goal, c candidate, output *helm.Output) error {
	if effects := s.withoutRandom(ctx, g.sideEffects(output.Text)); len(effects) > 0 {
		return fmt.Errorf("%s would also change %s", c.root, effects[0])
	}
	if s.partsInOtherRelease(ctx, g, output.Release) {
		return errParts
	}
	if !output.Release.EditsDefaults() && c.template == nil {
		return nil
	}
	// The edit reaches every environment, and Helm merges it with that environment's own values.
	for _, sibling := range siblingReleases(output.Release) {
		after := counterpart(ctx, sibling, output, g.workload)
		if after == nil || !g.partsIn(after) && len(after.Problems) == 0 {
			continue
		}
		before := counterpart(ctx, s.output.Release.WithValues(sibling.Values), s.output, g.workload)
		if g.partsIn(after) && !g.partsIn(before) {
			return errParts
		}
		if file, _ := sibling.Editable(); before != nil && addedFault(before.Problems, after.Problems) != nil {
			return fmt.Errorf("with %s, the cluster would reject the pod", file.Path)
		}
	}
	return nil
}

// renderWith renders the chart with the assignments made in its values file.
func (s *search) renderWith(
	ctx context.Context, release *helm.Release, assignments []assignment,
) (*helm.Output, error) {
	for _, a := range assignments {
		data, err := a.apply(release)
		if err != nil {
			return nil, errNoValue
		}
		if repeatsAny(s.computed, a.path.LastKey(), yamldoc.FirstRoot(a.value)) {
			return nil, errNotLiteral
		}
		release = release.Edited(data)
	}
	output, err := release.Render(ctx)
	if err != nil {
		return nil, errNoValue
	}
	return output, nil
}

// adjustments returns the assignments that should turn the probe in an output into
// the wanted one. A field that comes from no value is set below root.
func (s *search) adjustments(ctx context.Context, g *goal, output *helm.Output, root manifest.Path) (all []assignment) {
	got := reread(output.Text, g.workload)
	if got == nil {
		return nil
	}
	has, wants := yamldoc.FirstRoot(toJSON(g.partOf(got))), yamldoc.FirstRoot(toJSON(g.partOf(g.want)))
	if !yamldoc.IsMapping(has) {
		return nil
	}
	for _, field := range differingPaths(has, wants, nil) {
		value := edit.JSON(yamldoc.At(wants, field))
		if field[0].Key == string(InitialDelay) && value == nil {
			value = toJSON(0) // templates print this field even if it has no value
		}
		a := assignment{root.Join(field), value}
		if sources := output.Sources(ctx, g.workload.Document, g.at().Join(field)); len(sources) > 0 && value != nil {
			a.path = sources[0]
		} else if len(field) > 1 { // a handler is written whole, as in the manifest
			a = assignment{root.Join(field[:1]), g.wanted(field[0].Key)}
		}
		if !slices.ContainsFunc(all, func(other assignment) bool { return slices.Equal(other.path, a.path) }) {
			all = append(all, a)
		}
	}
	return all
}
