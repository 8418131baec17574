package traffic

import (
	"net/url"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"
)

// openAPIPaths are where FastAPI, Spring, ASP.NET, Quarkus, NestJS, Django REST framework and others serve their
// document.
var openAPIPaths = []string{
	"/openapi.json", "/v3/api-docs", "/swagger.json", "/swagger/v1/swagger.json", "/openapi/v1.json", "/q/openapi",
	"/api-json", "/api/schema/", "/api/openapi.json", "/api/v1/openapi.json", "/swagger/doc.json", "/openapi.yaml",
	"/api-docs", "/v2/api-docs",
}

// An openAPI is the part of a document of version 2 or 3 that says what a GET needs.
type openAPI struct {
	BasePath string
	Servers  []struct{ URL string }
	Paths    map[string]struct {
		Parameters []parameter
		Get        *struct {
			Parameters  []parameter
			RequestBody struct{ Required bool }
		}
	}
	Parameters map[string]parameter
	Components struct{ Parameters map[string]parameter }
}

type parameter struct {
	Ref      string `json:"$ref"`
	Required bool
}

// plainGets returns the paths of the GET operations that have no required parameter.
func plainGets(document []byte) (paths []string) {
	var api openAPI
	if yaml.Unmarshal(document, &api) != nil {
		return nil
	}
	base := api.BasePath
	if len(api.Servers) > 0 {
		if server, err := url.Parse(api.Servers[0].URL); err == nil { // only its path, since all requests go to the pod
			base = server.Path
		}
	}
	required := func(p parameter) bool {
		return p.Required || api.Parameters[path.Base(p.Ref)].Required ||
			api.Components.Parameters[path.Base(p.Ref)].Required
	}
	for name, item := range api.Paths {
		full := strings.TrimSuffix(base, "/") + name
		if item.Get != nil && !item.Get.RequestBody.Required && literalPath.FindString(full) == full &&
			!slices.ContainsFunc(slices.Concat(item.Parameters, item.Get.Parameters), required) {
			paths = append(paths, full)
		}
	}
	return paths
}
