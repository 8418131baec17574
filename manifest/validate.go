package manifest

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// validate follows the API server's ValidatePodSpec, with the same messages, for
// the fields that decide how a pod is probed and restarted.
func (b *builder) validate() {
	spec := &b.Pod.Spec
	names := map[string]bool{}
	for i := range spec.Containers {
		at := Path{}.Key(keyContainers).Index(i)
		b.validateContainer(at, &spec.Containers[i], names)
		b.validateProbes(at, &spec.Containers[i])
	}
	for i := range spec.InitContainers {
		c, at := &spec.InitContainers[i], Path{}.Key(keyInitContainers).Index(i)
		b.validateContainer(at, c, names)
		if c.RestartPolicy != nil && *c.RestartPolicy == corev1.ContainerRestartPolicyAlways {
			b.validateProbes(at, c)
			continue
		}
		b.forbidProbes(at, c, "may not be set for init containers without restartPolicy=Always",
			"remove it, or make the container a sidecar with restartPolicy: Always")
	}
	for i := range spec.EphemeralContainers {
		c := corev1.Container(spec.EphemeralContainers[i].EphemeralContainerCommon)
		b.forbidProbes(Path{}.Key(keyEphemeralContainers).Index(i), &c, "cannot be set for an Ephemeral Container", "remove it")
	}
	if b.builtIn && len(spec.Containers) == 0 {
		b.reject(Path{}.Key(keyContainers), field.Required(nil, ""), "a pod needs at least one container")
	}
	b.validatePodRestartPolicy()
}

// reject records err at a path in the pod spec. The path in err is not used.
func (b *builder) reject(at Path, err *field.Error, hint string) {
	b.rejectAs(Invalid, at, err, hint)
}

func (b *builder) rejectAs(cause Cause, at Path, err *field.Error, hint string) {
	if len(b.Problems) >= maxFaults {
		return
	}
	for i := range at {
		if len(b.undecoded) > 0 && b.undecoded[at[:i+1].String()] {
			return
		}
	}
	if text, ok := err.BadValue.(string); ok && placeholder.MatchString(text) {
		cause, hint = Placeholder, placeholderHint
		b.undecoded[at.String()] = true // report the placeholder only once
	}
	b.Problems = append(b.Problems, &Error{
		Position: b.positionIn(b.root, b.Locate(at)),
		Message:  b.fromObject(at).String() + ": " + err.ErrorBody(),
		Hint:     hint, Cause: cause, Field: at,
	})
}

func (b *builder) rejectEach(at Path, value any, details []string, hint string) {
	for _, detail := range details {
		b.reject(at, field.Invalid(nil, value, detail), hint)
	}
}

func oneOf[T ~string](b *builder, at Path, value T, supported ...T) {
	if slices.Contains(supported, value) {
		return
	}
	hint := "use one of these values"
	for _, s := range supported {
		if strings.EqualFold(string(s), string(value)) {
			hint = fmt.Sprintf("write %s: case matters", s)
		}
	}
	b.reject(at, field.NotSupported(nil, string(value), supported), hint)
}

func (b *builder) validatePodRestartPolicy() {
	at, policy := Path{}.Key("restartPolicy"), b.Pod.Spec.RestartPolicy
	switch {
	case !b.builtIn:
	case b.Kind == "Pod" || b.Kind == "PodTemplate":
		oneOf(b, at, policy, corev1.RestartPolicyAlways, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	case b.Kind != "Job" && b.Kind != "CronJob":
		oneOf(b, at, policy, corev1.RestartPolicyAlways)
	case policy != corev1.RestartPolicyAlways:
		oneOf(b, at, policy, corev1.RestartPolicyOnFailure, corev1.RestartPolicyNever)
	case b.find(b.site.path.Join(at)) != nil || slices.ContainsFunc(b.Pod.Spec.Containers, hasImage): // not a patch
		b.reject(at, field.Required(nil, `valid values: "OnFailure", "Never"`), "a Job's pods must be able to end; set one of these")
	}
}

func hasImage(c corev1.Container) bool { return c.Image != "" }

func (b *builder) validateContainer(at Path, c *corev1.Container, names map[string]bool) {
	switch name := at.Key("name"); {
	case !b.builtIn:
	case c.Name == "":
		b.reject(name, field.Required(nil, ""), `name the container; a stray "- " starts a new one`)
	case names[c.Name]:
		b.reject(name, field.Duplicate(nil, c.Name), "give each container its own name")
	case !placeholder.MatchString(c.Name):
		b.rejectEach(name, c.Name, validation.IsDNS1123Label(c.Name), "use lower-case letters, digits and hyphens")
	}
	names[c.Name] = true
	if b.builtIn {
		b.validatePorts(at.Key("ports"), c.Ports)
		b.validateEnv(at.Key("env"), c.Env)
	}
	b.validateRestartRules(at, c)
}

func (b *builder) validatePorts(at Path, ports []corev1.ContainerPort) {
	names := map[string]bool{}
	for i, port := range ports {
		if name := at.Index(i).Key("name"); names[port.Name] {
			b.reject(name, field.Duplicate(nil, port.Name), "give each port its own name")
		} else if port.Name != "" {
			names[port.Name] = true
			b.rejectEach(name, port.Name, validation.IsValidPortName(port.Name), "rename the port, here and wherever it is used")
		}
		if number := at.Index(i).Key("containerPort"); port.ContainerPort == 0 {
			b.reject(number, field.Required(nil, ""), portHint)
		} else {
			b.validatePortNumber(number, port.ContainerPort)
		}
	}
}

func (b *builder) validateEnv(at Path, env []corev1.EnvVar) {
	for i, v := range env {
		if v.Name == "" {
			b.reject(at.Index(i).Key("name"), field.Required(nil, ""), "write each variable as {name: NAME, value: VALUE}")
		}
		if v.Value != "" && v.ValueFrom != nil {
			b.reject(at.Index(i).Key("valueFrom"), field.Invalid(nil, "", "may not be specified when `value` is not empty"), "keep value or valueFrom")
		}
	}
}

func (b *builder) validateRestartRules(at Path, c *corev1.Container) {
	const maxRules, maxCodes = 20, 255
	if c.RestartPolicy != nil {
		oneOf(b, at.Key("restartPolicy"), *c.RestartPolicy,
			corev1.ContainerRestartPolicyAlways, corev1.ContainerRestartPolicyNever, corev1.ContainerRestartPolicyOnFailure)
	} else if len(c.RestartPolicyRules) > 0 {
		b.reject(at.Key("restartPolicy"), field.Required(nil, "must specify restartPolicy when restart rules are used"),
			"set the container's restartPolicy, which applies when no rule matches")
	}
	at = at.Key("restartPolicyRules")
	if n := len(c.RestartPolicyRules); n > maxRules {
		b.reject(at, field.TooMany(nil, n, maxRules), "merge rules that have the same action")
	}
	for i, rule := range c.RestartPolicyRules {
		oneOf(b, at.Index(i).Key("action"), rule.Action,
			corev1.ContainerRestartRuleActionRestart, corev1.ContainerRestartRuleActionRestartAllContainers)
		codes := at.Index(i).Key("exitCodes")
		if rule.ExitCodes == nil {
			b.reject(codes, field.Required(nil, "must be specified"), "add exitCodes: {operator: In, values: [42]}")
			continue
		}
		oneOf(b, codes.Key("operator"), rule.ExitCodes.Operator,
			corev1.ContainerRestartRuleOnExitCodesOpIn, corev1.ContainerRestartRuleOnExitCodesOpNotIn)
		if n := len(rule.ExitCodes.Values); n > maxCodes {
			b.reject(codes.Key("values"), field.TooMany(nil, n, maxCodes), "list the other codes, with the opposite operator")
		}
	}
}
