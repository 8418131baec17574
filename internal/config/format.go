package config

import (
	"slices"

	"github.com/sonde/sonde/internal/lint"
)

// A valueType is the form of a key's value.
type valueType uint8

// The types of value.
const (
	typeText     valueType = iota
	typeName               // a DNS name, which cannot be taken for a flag or a template
	typeBool               // true or false
	typeCount              // a whole number above zero
	typeDuration           // such as 30s
	typeList               // a list of text, or one item alone
	typePairs              // a typeList of NAME=VALUE, or a mapping
	typeRequests           // a typeList whose items may also be mappings
	typeWords              // a list of text, and never one item alone
	typeSection            // a mapping with fixed keys
	typeNamed              // a mapping with keys that the user chooses
	typePolicy             // checked by lint.DecodePolicy
)

// Modes is a set of places where an app runs.
type Modes uint8

// The modes.
const (
	InImages  Modes = 1 << iota
	AsCommand       // -- CMD…
	AsLocal         // --local
	Attached        // --attach
	InCluster       // --context

	onThisMachine = InImages | AsCommand | AsLocal | Attached
)

// A pathUse says which part of a value is a path.
type pathUse uint8

const (
	noPath      pathUse = iota
	wholePath           // all of it
	pathPattern         // all of it is a pattern for paths
	pathValue           // the VALUE of NAME=VALUE
	shellInDir          // none, but it is a shell command that runs in the file's folder
)

// A Key is one key of the format. Most stand for the flag of the same name.
type Key struct {
	Name string
	// Adds is true if values from the file and from flags are used together, with
	// the flags' last. Otherwise a flag replaces the key.
	Adds bool
	// Secret is true if the VALUE of NAME=VALUE must not be printed.
	Secret bool
	// Modes are those in which the key has an effect. Zero means all.
	Modes Modes

	typ     valueType
	doc     string
	path    pathUse
	choices []string
	keys    []*Key // of a section
	each    *Key   // of typeNamed
}

// Keys that stand for no flag.
const (
	keyVersion   = "version"
	keyInputs    = "inputs"
	keyCommand   = "command"
	keyWorkloads = "workloads"
)

// The keys are listed, and not taken from the commands' flags, for two reasons.
// The format must not change by accident, and a new flag must not become
// available to a repository before someone has decided that it is safe.
var (
	// inputKeys apply to lint, explain, run and test.
	inputKeys = []*Key{
		{Name: "values", typ: typeList, path: wholePath, Adds: true, doc: "Values files for a chart."},
		{Name: "set", typ: typePairs, Adds: true, Secret: true, doc: "Values for a chart, as KEY=VALUE."},
		{Name: "release", typ: typeName, doc: "The release name with which charts are rendered."},
		{Name: "render", typ: typeBool, doc: "False reads the files of charts and kustomizations as they are."},
		{Name: "exclude", typ: typeList, path: pathPattern, Adds: true, doc: "Patterns for paths to leave out."},
	}

	// podKeys apply to run and test.
	podKeys = []*Key{
		{Name: "image", typ: typePairs, Modes: InImages | InCluster, doc: "Run another image, as [CONTAINER=]REF."},
		{Name: "local", typ: typeBool, Modes: AsCommand | AsLocal | Attached, doc: "Run the manifest's own commands, exec probes and hooks on this host."},
		{Name: "container", typ: typeText, Modes: AsCommand, doc: "The container that the command replaces."},
		{Name: "skip", typ: typeList, Modes: InImages | AsLocal | InCluster, doc: "Containers to leave out."},
		{Name: "env", typ: typePairs, Adds: true, Secret: true, doc: "Variables for every container, as NAME=VALUE."},
		{Name: "env-file", typ: typeList, path: wholePath, Adds: true, doc: "Files of NAME=VALUE lines."},
		{Name: "port", typ: typePairs, Modes: onThisMachine, doc: "Aim probes at another port, as MANIFEST=ACTUAL."},
		{Name: "feature-gates", typ: typePairs, Modes: onThisMachine, doc: "The cluster's feature gates, as GATE=true or GATE=false."},
		{Name: "volume", typ: typePairs, path: pathValue, Modes: InImages | InCluster, Adds: true, doc: "Fill a volume with a copy of a file or folder, as NAME=PATH."},
		{Name: "network", typ: typeText, Modes: InImages, doc: "A network of the container engine to join."},
		{Name: "add-host", typ: typePairs, Modes: InImages, doc: "Names for the pod's /etc/hosts, as NAME=IP."},
		{Name: "with", typ: typeList, Modes: InImages | InCluster | AsCommand | AsLocal, doc: "Services or workloads to start as dependencies, or Jobs to run first."},
		{Name: "without", typ: typeList, Modes: InImages | InCluster | AsCommand | AsLocal, doc: "Services or workloads not to start."},
		{Name: "dependency", typ: typePairs, Modes: InImages | AsCommand | AsLocal, doc: "Dependencies that already run, as NAME=HOST:PORT."},
		{Name: "compose", typ: typeText, Modes: InImages | AsCommand | AsLocal, path: wholePath, doc: "A Compose file to take dependencies from."},
	}

	// testKeys apply to the test of one workload.
	testKeys = []*Key{
		{Name: "drills", typ: typeList, doc: "Run only these drills."},
		{Name: "starts", typ: typeCount, doc: "The number of cold starts."},
		{Name: "request", typ: typeRequests, doc: "What clients send, as METHOD PATH or a mapping, or none."},
		{Name: "header", typ: typeList, Adds: true, doc: "A header for every request, as NAME: VALUE."},
		{Name: "clients", typ: typeCount, doc: "The number of clients on each port."},
		{Name: "keep-alive", typ: typeBool, doc: "Whether all clients reuse their connections, or none. By default half do."},
		{Name: "fault", typ: typePairs, doc: "The outages to try, as NAME=down, NAME=hang or NAME=slow:2s."},
		{Name: "build", typ: typeText, path: shellInDir, doc: "A shell command to run first."},
		{Name: "load", typ: typeText, Modes: onThisMachine, path: shellInDir, doc: "A shell command that puts load on the pod."},
		{Name: "outage-begin", typ: typeText, Modes: onThisMachine, path: shellInDir, doc: "A shell command that takes a dependency away."},
		{Name: "outage-end", typ: typeText, Modes: onThisMachine, path: shellInDir, doc: "A shell command that brings the dependency back."},
		{Name: "start-limit", typ: typeDuration, doc: "Give up on a start after this long."},
		{Name: "watch", typ: typeDuration, doc: "Watch the pod for at least this long after it is Ready."},
		{Name: "endpoint-lag", typ: typeDuration, doc: "How long new requests still reach a pod after its deletion."},
		{Name: "load-for", typ: typeDuration, doc: "End the load after this long."},
		{Name: "hang-for", typ: typeDuration, doc: "Give liveness this long to notice a frozen app."},
		{Name: "outage-for", typ: typeDuration, doc: "Keep the dependency away for this long."},
		{Name: "recover-limit", typ: typeDuration, doc: "Give readiness this long to return after an outage."},
		{Name: "shutdown-limit", typ: typeDuration, doc: "Give up on a shutdown after this long."},
	}

	// reportKeys apply to a test as a whole.
	reportKeys = []*Key{
		{Name: "junit", typ: typeText, path: wholePath, doc: "Write a JUnit report to this file."},
		{Name: "html", typ: typeText, path: wholePath, doc: "Write a page with timelines to this file."},
		{Name: "jobs", typ: typeCount, doc: "Run up to this many pods side by side."},
	}

	lintKeys = []*Key{
		{Name: "fail-on", typ: typeText, choices: []string{"error", "warning", "note", "never"}, doc: "The least severity that gives exit 1."},
		{Name: "notes", typ: typeBool, doc: "Show notes and every skipped object."},
		{Name: "allow-empty", typ: typeBool, doc: "Exit 0 if the input has no container."},
		{Name: "baseline", typ: typeText, path: wholePath, doc: "A file of known findings to suppress."},
	}

	// versionKey may stand at the top or under lint. In both places it applies to every command.
	versionKey = &Key{Name: "kube-version", typ: typeText, doc: "The version of Kubernetes to judge and render for."}

	commandKey = &Key{Name: keyCommand, typ: typeWords, doc: "A program and its arguments, to run on this host in place of one container."}

	workloadFormat = &Key{typ: typeSection, keys: slices.Concat([]*Key{commandKey}, podKeys, []*Key{
		{Name: "test", typ: typeSection, keys: testKeys, doc: "Flags of sonde test, for this workload."},
	})}

	format = &Key{typ: typeSection, keys: slices.Concat([]*Key{
		{Name: keyVersion, typ: typeCount, choices: []string{"1"}, doc: "The version of this format."},
		{Name: keyInputs, typ: typeList, path: wholePath, doc: "The manifests, folders, charts and kustomizations to read."},
		commandKey, versionKey,
	}, inputKeys, podKeys, []*Key{
		{Name: "lint", typ: typeSection, keys: slices.Concat(lintKeys, []*Key{versionKey}, policyKeys()),
			doc: "Flags and policy of sonde lint."},
		{Name: "test", typ: typeSection, keys: slices.Concat(testKeys, reportKeys), doc: "Flags of sonde test."},
		{Name: keyWorkloads, typ: typeNamed, each: workloadFormat, doc: "The workloads to test, by NAME, KIND/NAME or NAMESPACE/NAME, each with its own settings."},
	})}
)

func policyKeys() (keys []*Key) {
	for _, name := range lint.PolicyKeys {
		keys = append(keys, &Key{Name: name, typ: typePolicy})
	}
	return keys
}

// commandLineOnly holds the flags that the file must not set, each with the reason.
// The person who runs Sonde decides these, and not the author of a repository.
var commandLineOnly = map[string]string{
	"allow-privileged":      "it gives a pod power over the host",
	"allow-network":         "it lets pods reach other machines",
	"allow-host":            "it lets probes dial another machine",
	"attach":                "it sends probes to another machine",
	"listen":                "it opens a port on this host",
	"publish":               "it opens a port on this host",
	"pod-ip":                "it chooses the address that Sonde dials",
	"fetch":                 "it downloads charts with your credentials",
	"fix":                   "it edits files",
	"write-baseline":        "it would hide every finding",
	"context":               "it installs the app in a cluster, with your credentials",
	"kubeconfig":            "it chooses your credentials",
	"namespace":             "it chooses where the app is installed",
	"agent-image":           "it chooses what runs in your cluster",
	"allow-cluster-objects": "it changes the whole cluster",
	"keep":                  "it leaves the app running in your cluster",
	"upgrade-from":          "it goes with --context",
	"cluster":               "it uses your credentials",
	"output":                "the program that reads the output chooses its format",
}

// find returns the key of a section that has this name, or nil.
func (k *Key) find(name string) *Key {
	if i := slices.IndexFunc(k.keys, func(key *Key) bool { return key.Name == name }); i >= 0 {
		return k.keys[i]
	}
	return nil
}

// FlagsOf returns the keys that stand for flags of a command.
func FlagsOf(command string) []*Key {
	common := append([]*Key{versionKey}, inputKeys...)
	switch command {
	case "lint":
		return slices.Concat(common, lintKeys)
	case "run":
		return slices.Concat(common, podKeys)
	case "test":
		return slices.Concat(common, podKeys, testKeys, reportKeys)
	default:
		return common
	}
}

// ChoosesInput reports whether the key says which files are read, or how.
func (k *Key) ChoosesInput() bool { return slices.Contains(inputKeys, k) }
