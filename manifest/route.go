package manifest

import (
	"cmp"

	"go.yaml.in/yaml/v3"

	"github.com/sonde/sonde/internal/yaml/yamldoc"
)

// A Route is one rule of an Ingress, an HTTPRoute, a GRPCRoute or an OpenShift Route,
// which sends requests to a Service. Host and Path are empty if any will do.
type Route struct {
	Host, Path         string
	Namespace, Service string
	// Port is a name or a number of the Service's port, or empty for any.
	Port string
}

func ingressRoutes(namespace string, spec *yaml.Node) (routes []Route) {
	add := func(host, path string, backend *yaml.Node) {
		if service := yamldoc.Get(backend, "service"); service != nil {
			port := yamldoc.Text(service, "port", "name") + yamldoc.Text(service, "port", "number")
			routes = append(routes, Route{host, path, namespace, yamldoc.Text(service, "name"), port})
		}
	}
	for _, rule := range yamldoc.Items(yamldoc.Get(spec, "rules")) {
		for _, path := range yamldoc.Items(yamldoc.Get(rule, "http", "paths")) {
			add(yamldoc.Text(rule, "host"), yamldoc.Text(path, "path"), yamldoc.Get(path, "backend"))
		}
	}
	add("", "", yamldoc.Get(spec, "defaultBackend"))
	return routes
}

// gatewayRoutes takes only the first host name, since the same rules apply to each.
func gatewayRoutes(namespace string, spec *yaml.Node) (routes []Route) {
	host := ""
	if names := yamldoc.Items(yamldoc.Get(spec, "hostnames")); len(names) > 0 {
		host = yamldoc.Text(names[0])
	}
	for _, rule := range yamldoc.Items(yamldoc.Get(spec, "rules")) {
		matches := yamldoc.Items(yamldoc.Get(rule, "matches"))
		if len(matches) == 0 {
			matches = []*yaml.Node{nil}
		}
		for _, backend := range yamldoc.Items(yamldoc.Get(rule, "backendRefs")) {
			for _, match := range matches {
				routes = append(routes, Route{
					host, yamldoc.Text(match, "path", "value"), cmp.Or(yamldoc.Text(backend, "namespace"), namespace),
					yamldoc.Text(backend, "name"), yamldoc.Text(backend, "port"),
				})
			}
		}
	}
	return routes
}
