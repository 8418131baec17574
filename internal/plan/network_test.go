package plan

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sonde/sonde/manifest"
)

func TestOutsideHosts(t *testing.T) {
	for variable, want := range map[string]string{
		"DB=192.0.2.10:5432":                                "192.0.2.10",
		"DB=postgres:5432":                                  "postgres",
		"DB_HOST=db.example.com":                            "db.example.com",
		"DSN=postgres://shop:p@ss/w0rd@db.example.com/shop": "db.example.com",
		"DSN=host=db.example.com user=shop password=a.b:99": "db.example.com",
		"DSN=shop:pw@tcp(db.example.com:3306)/shop":         "db.example.com",
		"BROKERS=a.example.com:9092,b.example.com:9092":     "a.example.com b.example.com",
		"ISSUER=https://login.example.com/realm":            "login.example.com",

		"DB=postgres://db/shop":      "", // in the input
		"URL=http://localhost:8080":  "",
		"HOST=0.0.0.0":               "",
		"ALLOWED_HOSTS=shop.example": "",
		"MAIL=admin@example.com":     "",
		"DB_PASSWORD=abc.def:1234":   "",
		"API_TOKEN=abc@def:1234":     "",
		"AT=12:30":                   "",
		"IMAGE=nginx:1.27":           "",
		"DB=sqlite:///data.db":       "",
		"ENABLE_SERVER=true":         "",
	} {
		name, value, _ := strings.Cut(variable, "=")
		input := workload("web", fmt.Sprintf("env: [{name: %s, value: %q}]", name, value)) +
			"---\n{apiVersion: v1, kind: Service, metadata: {name: db}}\n"
		for _, options := range []Options{{}, {AllowNetwork: true}, {Mode: Local}} {
			p, err := New(manifest.Parse("in", []byte(input)), nil, options)
			if err != nil {
				t.Fatal(err)
			}
			var got []string
			for _, host := range p.Links(p.Specs[0]).Outside {
				got = append(got, host.Name)
			}
			if strings.Join(got, " ") != want {
				t.Errorf("%s gives %q, want %q", variable, got, want)
			}
			want = "" // the other options leave the network open
		}
	}
}
