package lint

import "fmt"

func budget(name, limit string) string {
	return fmt.Sprintf("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s}, "+
		"spec: {selector: {matchLabels: {app: web}}, %s}}\n---\n", name, limit)
}

func autoscaler(metadata string) string {
	return "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web, " + metadata + "}, " +
		"spec: {scaleTargetRef: {kind: Deployment, name: web}, minReplicas: 4, maxReplicas: 8}}\n---\n"
}

func claim(mode string) string {
	return "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [" + mode + "]}}"
}

// sibling has the labels of the scenario's own Deployment.
func sibling(kind, spec string) string {
	policy := map[string]string{"Job": "restartPolicy: Never, "}[kind]
	return "{apiVersion: apps/v1, kind: " + kind + ", metadata: {name: other}, spec: {" + spec +
		"template: {metadata: {" + web + "}, spec: {" + policy +
		"containers: [{name: a, image: i, " + ready(get) + "}]}}}}\n---\n"
}

func peers(more string) string {
	return sibling("StatefulSet", "replicas: 3, serviceName: bus, ") +
		"{apiVersion: v1, kind: Service, metadata: {name: bus}, spec: {clusterIP: None, " + more + "}}"
}

func apart(more string) string {
	return "affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: " +
		"[{topologyKey: zone, labelSelector: {matchLabels: {app: web}}, " + more + "}]}}"
}

func preStop(argv string) string { return "lifecycle: {preStop: {exec: {command: [" + argv + "]}}}" }

const (
	sidecar = "initContainers: [{name: s, image: i, restartPolicy: Always, " +
		"ports: [{name: http, containerPort: 81}], readinessProbe: {tcpSocket: {port: 81}}}]"
	mounts = "volumes: [{name: d, persistentVolumeClaim: {claimName: data}}],"
	keda   = "{apiVersion: keda.sh/v1alpha1, kind: ScaledObject, spec: {scaleTargetRef: {name: web}}}"
)

// labelled gives the scenarios that have no container of their own a labelled pod.
func labelled(all ...scenario) []scenario {
	for i := range all {
		if all[i].metadata = web; all[i].container == "" {
			all[i].container = ready(get)
		}
	}
	return all
}

var workloadScenarios = labelled(
	scenario{name: "a budget for the only pod", input: budget("a", "minAvailable: 1"), want: "warning:blocked-eviction"},
	scenario{name: "a budget that rounds up", controller: "replicas: 3", input: budget("a", "minAvailable: 70%"),
		want: "warning:blocked-eviction", says: "3 pods"},
	scenario{name: "a budget of no pods", controller: "replicas: 3", input: budget("a", "maxUnavailable: 0"),
		want: "warning:blocked-eviction"},
	scenario{name: "a budget with room", input: budget("a", "maxUnavailable: 10%")},
	scenario{name: "a budget and no pods", controller: "replicas: 0", input: budget("a", "minAvailable: 1")},
	scenario{name: "a budget and an autoscaler", input: budget("a", "minAvailable: 3") + autoscaler("")},
	scenario{name: "a budget for two workloads", input: budget("a", "minAvailable: 1") + sibling("Deployment", "")},
	scenario{name: "two budgets", input: budget("a", "maxUnavailable: 1") + budget("b", "maxUnavailable: 1"),
		want: "warning:overlapping-budgets"},
	scenario{name: "one budget twice", input: budget("a", "minAvailable: 1") + budget("a", "maxUnavailable: 1")},

	scenario{name: "replicas and an autoscaler", controller: "replicas: 1", input: autoscaler(""),
		want: "warning:autoscaled-replicas"},
	scenario{name: "replicas and KEDA", controller: "replicas: 1", input: keda, want: "warning:autoscaled-replicas"},
	scenario{name: "replicas in a dump", controller: "replicas: 5", input: autoscaler("uid: a")},
	scenario{name: "an autoscaler elsewhere", controller: "replicas: 1", input: autoscaler("namespace: other")},

	scenario{name: "a claim for one node", spec: mounts, input: claim("ReadWriteOnce"), want: "warning:held-claim"},
	scenario{name: "a claim for many nodes", spec: mounts, input: claim("ReadWriteMany")},
	scenario{name: "a claim on a fixed node", spec: mounts + "nodeName: a", input: claim("ReadWriteOnce")},
	scenario{name: "a claim for one pod", spec: mounts + "nodeName: a", input: claim("ReadWriteOncePod"),
		want: "warning:held-claim"},
	scenario{name: "a claim and Recreate", spec: mounts, controller: "strategy: {type: Recreate}",
		input: claim("ReadWriteOnce")},
	scenario{name: "a claim and no surge", spec: mounts, controller: "strategy: {rollingUpdate: {maxSurge: 0}}",
		input: claim("ReadWriteOnce")},

	scenario{name: "a Job behind the Service", input: sibling("Job", "") + service(""),
		want: "warning:service-selects-job"},
	scenario{name: "a Job without the named port", container: "ports: [{name: http, containerPort: 80}]",
		input: sibling("Job", "") + service("targetPort: http")},

	scenario{name: "a sleep for the whole grace", container: sleep(30), want: "warning:sleep-uses-grace"},
	scenario{name: "a shell's sleep", container: preStop("sh, -c, 'sleep 40 && quit'"), want: "warning:sleep-uses-grace"},
	scenario{name: "a sleep after the app was told to stop", container: preStop("sh, -c, 'quit; sleep 40'")},
	scenario{name: "a short sleep", container: preStop("/bin/sleep, '5'")},

	scenario{name: "a kill before unready, with no other pod", container: live(get) + ready(get+", failureThreshold: 9"),
		want: "note:kill-before-unready"},
	scenario{name: "readiness that is meant never to fail", controller: "replicas: 2",
		container: live(get) + ready(get+", failureThreshold: 1000"), want: "note:kill-before-unready"},
	scenario{name: "a short command in the background", container: postStart("touch /tmp/a & echo done")},
	scenario{name: "a sidecar's port name", spec: sidecar, input: service("targetPort: http"), version: 33},
	scenario{name: "a sidecar's port name, too early", spec: sidecar, input: service("targetPort: http"), version: 32,
		want: "warning:unknown-target-port", says: "1.33"},
	scenario{name: "a sidecar's probe while sidecars were alpha", spec: sidecar, version: 28,
		want: "error:dropped-field", says: "rejected"},
	scenario{name: "a restart of all containers while it was alpha", version: 35, want: "error:dropped-field",
		container: "restartPolicy: Never, " +
			"restartPolicyRules: [{action: RestartAllContainers, exitCodes: {operator: In, values: [4]}}]"},

	scenario{name: "a key that replaces another", container: "tty: true, tty: false", want: "warning:duplicate-key"},
	scenario{name: "a probe after an empty one", container: "livenessProbe: , " + live(get), want: "note:duplicate-key"},
	scenario{name: "a hook outside lifecycle", container: "preStop: {sleep: {seconds: 5}}", want: "error:stray-field"},

	scenario{name: "a costly readiness check", container: ready(get + ", periodSeconds: 90"), want: "note:slow-ready"},
	scenario{name: "hidden peers", input: peers(""), want: "note:hidden-peers"},
	scenario{name: "published peers", input: peers("publishNotReadyAddresses: true"), not: hiddenPeers},
	scenario{name: "a zone for each pod", spec: apart(""), controller: "replicas: 3", want: "note:no-room-to-surge",
		says: "needs 4"},
	scenario{name: "a pod may stop first", spec: apart(""), controller: "replicas: 4", not: noRoomToSurge},
	scenario{name: "apart within a revision", spec: apart("matchLabelKeys: [pod-template-hash]"), not: noRoomToSurge},
)
