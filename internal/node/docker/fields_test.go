package docker

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/sonde/sonde/internal/podspec"
	"github.com/sonde/sonde/internal/text"
)

// A fieldTable says what becomes of each field of one type of the pod spec.
type fieldTable struct {
	of reflect.Type
	// pod and container are YAML for specOf, with FIELD where a field goes.
	pod, container string
	// applied and ignored hold an example of each field. An applied field must change
	// what the engine is asked for, and an ignored one must be in the note.
	applied, ignored []string
	// elsewhere names the fields that another table or package applies, or that an
	// end-to-end test covers. irrelevant names those that do not bear on how the app runs.
	elsewhere, irrelevant string
}

func securityTable[T any](pod, container string, applied, ignored []string, irrelevant string) fieldTable {
	return fieldTable{
		reflect.TypeFor[T](), pod, container, append(applied, "runAsUser: 7", "runAsGroup: 7", "runAsNonRoot: true"),
		append(ignored, "seLinuxOptions: {level: s0}", "seccompProfile: {type: Unconfined}", "appArmorProfile: {type: Unconfined}"),
		"", irrelevant + " windowsOptions",
	}
}

func volumeTable[T any](source string, applied, ignored []string, elsewhere string) fieldTable {
	return fieldTable{reflect.TypeFor[T](), "volumes: [{name: v, " + source + "}]", mounted, applied, ignored, elsewhere, ""}
}

var fieldTables = []fieldTable{
	{
		of: reflect.TypeFor[corev1.PodSpec](), pod: "subdomain: s, FIELD",
		applied: []string{
			"hostNetwork: true", "hostPID: true", "hostIPC: true", "shareProcessNamespace: true", "hostname: h", "hostnameOverride: h",
			"setHostnameAsFQDN: true", "hostAliases: [{ip: 192.0.2.1, hostnames: [h]}]", "resources: {limits: {cpu: 1}}",
		},
		ignored: []string{
			"ephemeralContainers: [{name: e, image: e}]", "dnsPolicy: None", "dnsConfig: {}", "automountServiceAccountToken: true",
			"imagePullSecrets: [{name: s}]", "runtimeClassName: r", "hostUsers: false", "resourceClaims: [{name: c}]",
		},
		elsewhere: `volumes initContainers containers securityContext subdomain restartPolicy terminationGracePeriodSeconds
			activeDeadlineSeconds readinessGates enableServiceLinks serviceAccountName serviceAccount nodeName`,
		irrelevant: `nodeSelector affinity schedulerName tolerations priorityClassName priority preemptionPolicy overhead
			topologySpreadConstraints os schedulingGates schedulingGroup evictionResponders`,
	},
	{
		of: reflect.TypeFor[corev1.Container](), container: "FIELD",
		applied: []string{"command: [c]", "args: [a]", "workingDir: /w", "env: [{name: E, value: v}]", "envFrom: [{configMapRef: {name: map}}]", "stdin: true",
			"terminationMessagePath: /m"},
		ignored: []string{"tty: true", "volumeDevices: [{name: v, devicePath: /d}]"},
		elsewhere: `name image imagePullPolicy ports resources restartPolicy restartPolicyRules volumeMounts securityContext
			livenessProbe readinessProbe startupProbe lifecycle`,
		irrelevant: "resizePolicy terminationMessagePolicy stdinOnce",
	},
	securityTable[corev1.PodSecurityContext]("securityContext: {FIELD}", "",
		[]string{"supplementalGroups: [7]", "fsGroup: 7", "sysctls: [{name: kernel.shm_rmid_forced, value: '1'}]", "supplementalGroupsPolicy: Strict"},
		nil, "fsGroupChangePolicy seLinuxChangePolicy"),
	securityTable[corev1.SecurityContext]("", "securityContext: {FIELD}",
		[]string{"capabilities: {drop: [KILL]}", "privileged: true", "readOnlyRootFilesystem: true", "allowPrivilegeEscalation: false"},
		[]string{"procMount: Unmasked"}, ""),
	{
		of: reflect.TypeFor[corev1.ResourceRequirements](), container: "resources: {FIELD}",
		applied: []string{"limits: {memory: 1Gi}"}, ignored: []string{"claims: [{name: c}]"}, irrelevant: "requests",
	},
	{
		of: reflect.TypeFor[corev1.ContainerPort](), container: "ports: [{containerPort: 80, FIELD}]",
		ignored: []string{"hostPort: 80"}, elsewhere: "name containerPort protocol", irrelevant: "hostIP",
	},
	{of: reflect.TypeFor[corev1.Lifecycle](), elsewhere: "postStart preStop stopSignal"},
	{
		of: reflect.TypeFor[corev1.EnvVarSource](), container: "env: [{name: E, valueFrom: {FIELD}}]",
		ignored:   []string{"fileKeyRef: {volumeName: v, path: p, key: k, optional: true}"},
		elsewhere: "fieldRef resourceFieldRef configMapKeyRef secretKeyRef",
	},
	{
		of: reflect.TypeFor[corev1.VolumeMount](), pod: "volumes: [{name: v}]", container: "volumeMounts: [{name: v, mountPath: /v, FIELD}]",
		applied:   []string{"readOnly: true", "subPath: a", "subPathExpr: a"},
		ignored:   []string{"recursiveReadOnly: Enabled", "mountPropagation: HostToContainer", "bindMountOptions: [noexec]"},
		elsewhere: "name mountPath",
	},
	volumeTable[corev1.EmptyDirVolumeSource]("emptyDir: {FIELD}", nil, []string{"medium: Memory", "sizeLimit: 1Gi", "mode: 0700"}, ""),
	volumeTable[corev1.HostPathVolumeSource]("", nil, nil, "path type"),
	volumeTable[corev1.ConfigMapVolumeSource]("configMap: {name: map, FIELD}",
		[]string{"items: [{key: key, path: p}]", "defaultMode: 0400"}, []string{"defaultUser: 7"}, "optional"),
	volumeTable[corev1.SecretVolumeSource]("secret: {secretName: s, optional: true, FIELD}", nil, []string{"defaultUser: 7"}, "secretName items defaultMode optional"),
	volumeTable[corev1.DownwardAPIVolumeSource]("downwardAPI: {FIELD}",
		[]string{"items: [{path: p, fieldRef: {fieldPath: metadata.name}}]"}, []string{"defaultUser: 7"}, "defaultMode"),
	volumeTable[corev1.ProjectedVolumeSource]("projected: {sources: [{configMap: {name: map}}], FIELD}", []string{"defaultMode: 0400"}, []string{"defaultUser: 7"}, "sources"),
	volumeTable[corev1.KeyToPath]("configMap: {name: map, items: [{key: key, path: p, FIELD}]}", []string{"mode: 0400"}, []string{"user: 7"}, "key path"),
	volumeTable[corev1.VolumeProjection]("projected: {sources: [{FIELD}]}", []string{"configMap: {name: map}"},
		[]string{"serviceAccountToken: {path: p}", "clusterTrustBundle: {path: p}", "podCertificate: {signerName: s}"}, "secret downwardAPI"),
}

// effect returns the settings that the pod gets in an engine, and the list of ignored fields.
func (table fieldTable) effect(t *testing.T, field string) (settings string, ignored []string) {
	spec := specOf(t, strings.Replace(table.pod, "FIELD", field, 1), strings.Replace(table.container, "FIELD", field, 1))
	r, c := newReview(spec, Options{AllowPrivileged: true, AllowNetwork: true}), podspec.Containers(&spec.Pod.Spec)[0]
	invocation, _ := spec.Invocation(c, "192.0.2.1")
	pause, pauseHost := pauseConfig(spec.Pod, Options{}, nil)
	config, host := containerConfig(&spec.Pod.Spec, c, invocation, image{}, "pause")
	host.Init = nil // a pointer, which would print differently each time
	settings = fmt.Sprint(pause, pauseHost, config, host, checkNonRoot(&spec.Pod.Spec, c, image{}))
	if len(r.volumes) > 0 {
		placements, _ := (&Sandbox{volumes: r.volumes}).placements(c, nil)
		settings += fmt.Sprint(placements[0].files, placements[0].part, placements[0].readOnly)
	}
	return settings, r.ignored
}

// TestNoFieldIsPassedOver fails when a new Kubernetes adds a field, until a table has it.
func TestNoFieldIsPassedOver(t *testing.T) {
	for _, table := range fieldTables {
		t.Run(table.of.Name(), func(t *testing.T) {
			known := strings.Fields(table.elsewhere + " " + table.irrelevant)
			for _, example := range slices.Concat(table.applied, table.ignored) {
				name, _, _ := strings.Cut(example, ":")
				known = append(known, name)
				before, ignoredBefore := table.effect(t, "")
				after, ignored := table.effect(t, example)
				if slices.Contains(table.applied, example) && after == before {
					t.Errorf("%s changes nothing", example)
				}
				if listed := len(ignored) > len(ignoredBefore); listed != slices.Contains(table.ignored, example) {
					t.Errorf("with %s, the ignored fields are: %s", example, text.List(ignored))
				}
			}
			for field := range table.of.Fields() {
				if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && !slices.Contains(known, name) {
					t.Errorf("%s is not applied, listed as ignored, or known not to matter", name)
				}
			}
		})
	}
}
