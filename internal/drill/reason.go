package drill

// A Reason is the grounds of a result in one word, as in a Kubernetes condition.
// Programs match it, so its spelling never changes. docs/results.md explains each.
type Reason string

// The reasons that usually go with the outcome "pass".
const (
	StaysReady        Reason = "StaysReady"
	AnswersInTime     Reason = "AnswersInTime"
	HangNoticed       Reason = "HangNoticed"
	Recovers          Reason = "Recovers"
	ExitsInTime       Reason = "ExitsInTime"
	ConnectionsServed Reason = "ConnectionsServed"
	NoLoss            Reason = "NoLoss"
	PodsReplaced      Reason = "PodsReplaced"
)

// The reasons that usually go with the outcome "fail".
const (
	Crashed                  Reason = "Crashed"
	OutOfMemory              Reason = "OutOfMemory"
	StartStuck               Reason = "StartStuck"
	HookFailed               Reason = "HookFailed"
	ProbeMisconfigured       Reason = "ProbeMisconfigured"
	ProbeNeverPasses         Reason = "ProbeNeverPasses"
	ProbeKeepsFailing        Reason = "ProbeKeepsFailing"
	KilledByProbe            Reason = "KilledByProbe"
	TurnedUnready            Reason = "TurnedUnready"
	SlowStart                Reason = "SlowStart"
	EarlyStartupProbe        Reason = "EarlyStartupProbe"
	ProgressDeadlineExceeded Reason = "ProgressDeadlineExceeded"
	Zombies                  Reason = "Zombies"
	PortUnserved             Reason = "PortUnserved"
	PortUndeclared           Reason = "PortUndeclared"
	KnativeNotReady          Reason = "KnativeNotReady"
	SlowProbe                Reason = "SlowProbe"
	HangUnnoticed            Reason = "HangUnnoticed"
	RestartedInOutage        Reason = "RestartedInOutage"
	CrashedInOutage          Reason = "CrashedInOutage"
	NoRecovery               Reason = "NoRecovery"
	NeedsSIGKILL             Reason = "NeedsSIGKILL"
	ServerAbandoned          Reason = "ServerAbandoned"
	WorkLost                 Reason = "WorkLost"
	RequestsLost             Reason = "RequestsLost"
	ClaimHeld                Reason = "ClaimHeld"
	NoPodReady               Reason = "NoPodReady"
	UnreadyEndpoints         Reason = "UnreadyEndpoints"
	NewPodNotReady           Reason = "NewPodNotReady"
	UpgradeRefused           Reason = "UpgradeRefused"
	EvictionBlocked          Reason = "EvictionBlocked"
)

// The reasons that usually go with the outcome "unjudged".
const (
	CannotRun           Reason = "CannotRun"
	NotStarted          Reason = "NotStarted"
	OtherContainer      Reason = "OtherContainer"
	NotSteady           Reason = "NotSteady"
	FailsUndisturbed    Reason = "FailsUndisturbed"
	LimitReached        Reason = "LimitReached"
	NoWorkingRequest    Reason = "NoWorkingRequest"
	DependencyUnused    Reason = "DependencyUnused"
	NeedsImage          Reason = "NeedsImage"
	NeedsAPI            Reason = "NeedsAPI"
	NeedsPeers          Reason = "NeedsPeers"
	NeedsDNS            Reason = "NeedsDNS"
	NeedsClusterObjects Reason = "NeedsClusterObjects"
	NoRoom              Reason = "NoRoom"
	NoStorage           Reason = "NoStorage"
	NoImage             Reason = "NoImage"
	ClusterRefused      Reason = "ClusterRefused"
	DependencyMissing   Reason = "DependencyMissing"
	DependencyUnwell    Reason = "DependencyUnwell"
	OutsideHost         Reason = "OutsideHost"
	MachineBusy         Reason = "MachineBusy"
	MachineOutOfMemory  Reason = "MachineOutOfMemory"
	CommandFailed       Reason = "CommandFailed"
	Interrupted         Reason = "Interrupted"
	Error               Reason = "Error"
)

// The reasons that usually go with the outcome "skipped".
const (
	NoProbe             Reason = "NoProbe"
	NoDependency        Reason = "NoDependency"
	NoTraffic           Reason = "NoTraffic"
	OnlyInternalTraffic Reason = "OnlyInternalTraffic"
	NotRolledOut        Reason = "NotRolledOut"
	PlannedDowntime     Reason = "PlannedDowntime"
	Completed           Reason = "Completed"
	NoTimeouts          Reason = "NoTimeouts"
	Unsupported         Reason = "Unsupported"
)
