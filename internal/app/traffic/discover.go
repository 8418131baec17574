package traffic

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/sonde/sonde/internal/text"
	"github.com/sonde/sonde/internal/wait"
)

const (
	// maxTried and maxChosen bound the requests of one port.
	maxTried, maxChosen = 20, 4
	// tryLimit bounds each try, and searchLimit all tries on one port.
	tryLimit, searchLimit = 3 * time.Second, 15 * time.Second
	maxDocument           = 8 << 20
)

var (
	// notWork matches the paths that only tell of the app's health or version.
	notWork = regexp.MustCompile(
		`(?i)(^|[/_-])(health\w*|live(z|ness)?|ready\w*|readiness|ping|metrics|version|actuator)(/|$)`)
	// unsafe matches the paths at which a GET often changes something, although it should not.
	unsafe = regexp.MustCompile(`(?i)log_?-?out|sign_?-?out|shutdown|quit|restart|reload|reset|delete|` +
		`remove|clear|purge|flush|drain|stop|kill|trigger|migrat|seed|sync|send|refresh|dump|debug`)
	// literalPath leaves out the patterns that some Ingress controllers take.
	literalPath = regexp.MustCompile(`^/[\w./~-]*`)
)

// A search looks for the requests of one port.
type search struct {
	client *client
	// uses returns how often the pod has used its dependencies so far.
	uses func() int64
}

// A candidate is a request that was tried.
type candidate struct {
	request Request
	status  Status
	// reaches is true if the pod used a dependency meanwhile.
	reaches bool
}

// Discover returns the plan with requests for the HTTP ports that have none from the user, and
// a sentence about each choice. It sends only GET. A port gets that long to open.
func Discover(
	ctx context.Context, plan Plan, target Target, uses func() int64, opening time.Duration,
) (Plan, []string) {
	c := newClients(ctx, plan, target)
	defer c.Stop()
	plan.Ports = slices.Clone(plan.Ports)
	var notes []string
	deadline := time.Now().Add(opening)
	for i, port := range c.ports {
		if port.Internal && !plan.OnlyInternal() ||
			slices.ContainsFunc(port.requests, func(r Request) bool { return !r.Stream }) {
			continue
		}
		ctx, cancel := context.WithDeadline(ctx, deadline.Add(searchLimit))
		s := search{&client{all: c, group: &group{port: port}}, uses}
		for s.try(ctx, "/").status == 0 && port.protocol != plainTCP && time.Now().Before(deadline) &&
			wait.For(ctx, period) {
			continue
		}
		if spoken := port.protocol; spoken != unknown && spoken != plainTCP && !spoken.isGRPC() {
			notes = append(notes, s.run(ctx))
		}
		plan.Ports[i] = port.Port
		cancel()
	}
	return plan, slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

func (s search) run(ctx context.Context) (note string) {
	port := s.client.group.port
	paths := []string{}
	for _, route := range port.Routes {
		paths = append(paths, literalPath.FindString(route.Path))
	}
	s.chooseHost(ctx, append(slices.Clone(paths), "/"))
	paths = slices.DeleteFunc(append(s.documentedPaths(ctx), paths...), func(path string) bool {
		return path == "" || path == "/" || slices.Contains(port.probePaths, path) || notWork.MatchString(path) ||
			unsafe.MatchString(path)
	})
	slices.Sort(paths)
	paths = slices.Compact(paths)
	slices.SortStableFunc(paths, func(a, b string) int { return strings.Count(a, "/") - strings.Count(b, "/") })
	paths = append(paths[:min(len(paths), maxTried)], "/")

	var working, notYet []candidate
	for _, path := range paths {
		switch c := s.try(ctx, path); {
		case c.status.good():
			working = append(working, c)
		case c.status.NotYet() || (c.status == 0 && path == "/"): // the app may be warming up
			notYet = append(notYet, c)
		}
	}
	rank := func(c candidate) int {
		return rankBy(c.reaches, c.status < http.StatusMultipleChoices)
	}
	slices.SortStableFunc(working, func(a, b candidate) int { return cmp.Compare(rank(a), rank(b)) })
	// A request that is not yet served is the one that shows whether the pod is Ready too soon.
	chosen := slices.Concat(working[:min(len(working), maxChosen-min(len(notYet), 1))], notYet)
	var names []string
	for _, c := range chosen[:min(len(chosen), maxChosen)] {
		if port.found, names = append(port.found, c.request), append(names, c.request.summary.Label); c.reaches {
			names[len(names)-1] += " (which uses a dependency)"
		}
	}
	if port.found == nil {
		port.found = []Request{{Method: http.MethodGet, Path: "/",
			summary: Summary{Label: getRoot.summary.Label, Kind: AnyAnswer}}}
	}
	if socket, ok := s.findWebSocket(ctx, paths); ok {
		port.found, names = append(port.found, socket), append(names, socket.summary.Label)
	}
	if names == nil {
		return ""
	}
	if note = fmt.Sprintf("port %d gets %s", port.Number, text.List(names)); len(port.hosts) > 0 && port.hosts[0] != "" {
		note += ", with the Host " + port.hosts[0]
	}
	return note
}

// chooseHost puts the first Host that the app accepts at the head of the port's hosts.
func (s search) chooseHost(ctx context.Context, paths []string) {
	port := s.client.group.port
	hosts := append(slices.Clone(port.hosts), "")
	for _, service := range port.Services {
		hosts = append(hosts, service.Name)
	}
	best, bestRank := "", 3
	for _, host := range slices.Compact(hosts) {
		port.hosts = []string{host}
		status := s.try(ctx, cmp.Or(paths...)).status
		// Django answers a Host that it does not know with 400, and Rails with 403.
		if rank := rankBy(status.good(), !slices.Contains([]Status{0, 400, 403, 421}, status)); rank < bestRank {
			if best, bestRank = host, rank; rank == 0 {
				break
			}
		}
	}
	port.hosts = []string{best}
}

func (s search) try(ctx context.Context, path string) candidate {
	ctx, cancel := context.WithTimeout(ctx, tryLimit)
	defer cancel()
	request, before := Request{Method: http.MethodGet, Path: path}.summarized(), s.uses()
	if len(s.client.group.port.hosts) > 0 && s.client.group.port.hosts[0] != "" || len(s.client.all.plan.headers) > 0 {
		request.summary.PlainPath = "" // a probe would need the headers too
	}
	got := s.client.do(ctx, request, func(reply) { cancel() })
	if got.request.Kind == Stream { // only the user knows whether real clients hold it
		return candidate{status: http.StatusNotAcceptable}
	}
	return candidate{request, got.status, s.uses() > before}
}

func (s search) findWebSocket(ctx context.Context, paths []string) (Request, bool) {
	port := s.client.group.port
	if !port.named(webSocketNames) || port.requests != nil {
		return Request{}, false
	}
	for _, path := range append(paths, "/ws", "/websocket", "/socket") {
		ctx, cancel := context.WithTimeout(ctx, tryLimit)
		r := Request{Method: http.MethodGet, Path: path, Stream: true,
			summary: Summary{Label: "WebSocket " + path, Kind: WebSocket}}
		got := s.client.webSocket(ctx, port.protocol, r, func(reply) { cancel() })
		if cancel(); got.status == http.StatusSwitchingProtocols {
			return r, true
		}
	}
	return Request{}, false
}

// documentedPaths returns the plain GET operations of the first OpenAPI document that the app serves.
func (s search) documentedPaths(ctx context.Context) []string {
	spoken := s.client.group.port.protocol
	web := http.Client{Transport: s.client.all.transport(spoken), Timeout: searchLimit / 2}
	web.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	defer web.CloseIdleConnections()
	for _, path := range openAPIPaths {
		request, err := s.client.newRequest(ctx, spoken, Request{Method: http.MethodGet, Path: path})
		if err != nil {
			return nil
		}
		response, err := web.Do(request)
		if err != nil {
			return nil
		}
		document, _ := io.ReadAll(io.LimitReader(response.Body, maxDocument)) // a part does not parse
		_ = response.Body.Close()
		if paths := plainGets(document); paths != nil || nearRateLimit(response) {
			return paths
		}
	}
	return nil
}
