package kubeversion

// A Feature is a field that not every version of Kubernetes has.
type Feature struct {
	Gate string
	// Added is the first version that knows the field, and On the first that has the
	// gate on by default. On is 0 while the gate is alpha.
	Added, On Version
	// Without says what happens when the API server drops the field.
	Without string
	// Hint says how to do without the field.
	Hint string
}

// Knows reports whether the version has the field, with its gate on or off.
func (v Version) Knows(f *Feature) bool { return v.Minor() >= int(f.Added) }

// Enables reports whether the version has the feature's gate on by default.
func (v Version) Enables(f *Feature) bool { return f.On != 0 && v.Minor() >= int(f.On) }

const injectHint = "sonde inject rewrites it to work on any cluster; or probe a port that speaks "

// The features, as in pkg/features/kube_features.go of Kubernetes.
var (
	ProbeGrace = &Feature{"ProbeTerminationGracePeriod", 21, 25,
		"a kill then uses the pod's grace period", "remove the field"}
	GRPCProbes = &Feature{"GRPCContainerProbe", 23, 24,
		"the probe then has no handler, and the pod is rejected", "use an exec probe that runs sondelet check"}
	Sidecars = &Feature{"SidecarContainers", 28, 29,
		"the pod then waits for this init container to exit", "list the sidecar under containers"}
	SleepHooks = &Feature{"PodLifecycleSleepAction", 29, 30,
		"the hook then has no handler, and the pod is rejected", `use exec: {command: [sleep, "5"]}`}
	StopSignals = &Feature{"ContainerStopSignals", 33, 0,
		"the container then gets its image's stop signal", "set STOPSIGNAL in the image"}
	RestartRules = &Feature{"ContainerRestartRules", 34, 35,
		"the pod's restartPolicy then applies", "use the pod's restartPolicy"}
	RestartAll = &Feature{"RestartAllContainersOnContainerExits", 35, 36,
		"the pod is then rejected", "use the action Restart"}
	H2CProbes = &Feature{"H2CContainerProbe", 37, 0,
		"the probe then speaks HTTP/1.1", injectHint + "HTTP/1.1"}
	GRPCTLSProbes = &Feature{"GRPCContainerProbeTLS", 37, 0,
		"the probe then speaks plain text, and fails", injectHint + "plain-text gRPC"}

	// Features lists them all.
	Features = []*Feature{
		ProbeGrace, GRPCProbes, Sidecars, SleepHooks, StopSignals, RestartRules, RestartAll, H2CProbes, GRPCTLSProbes,
	}
)
