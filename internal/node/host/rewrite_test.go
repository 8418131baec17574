//go:build unix

package host

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sonde/sonde/internal/node"
)

func TestServiceNamesBecomeAddresses(t *testing.T) {
	// A pod needs port 5432, so db must move. cache keeps its port on Linux.
	n := NewNode(Options{PodPorts: []int{5432}})
	made, err := n.NewServices(t.Context(), []node.Service{
		{Name: "db", Hosts: []string{"db", "db.shop"}, Ports: []int{5432}},
		{Name: "cache", Hosts: []string{"cache"}, Ports: []int{16379}},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer made.Close()
	db, cache := made.Address("db", 5432), made.Address("cache", 16379)
	fill := strings.NewReplacer("IP", db.Addr().String(), "NEW", fmt.Sprint(db.Port()), "OTHER", cache.Addr().String())

	cases := []struct{ env, args, want string }{
		{"URL=postgres://db:db@db.shop:5432/db", "", "URL=postgres://db:db@IP:NEW/db"},
		{"URL=postgres://db/db", "", "URL=postgres://IP:NEW/db"},
		{"A=db:5432,db:5432", "", "A=IP:NEW,IP:NEW"},
		{"DB_PORT=5432;DB_HOST=db;HTTP_PORT=5432;DB_USER=db", "", "DB_PORT=NEW;DB_HOST=IP;HTTP_PORT=5432;DB_USER=db"},
		{"PGHOST=db;PGPORT=5432", "", "PGHOST=IP;PGPORT=NEW"},
		{"DSN=host=db port=5432", "", "DSN=host=IP port=NEW"},
		{"DSN=port=5432 host=db", "", "DSN=port=NEW host=IP"},
		{"", "-h;db;-p;5432", "-h;IP;-p;NEW"},
		{"", "-c;psql -p 5432 -h db; psql -h db -p 5432", "-c;psql -p NEW -h IP; psql -h IP -p NEW"},
		{"", "--db-host=db;--db-port=5432", "--db-host=IP;--db-port=NEW"},
		{"", "run;db", "run;db"},
		{"CACHE_STORE=cache;QUEUE_CONNECTION=db", "", "CACHE_STORE=cache;QUEUE_CONNECTION=db"},
		{"DB_HOST=db", "", "error: DB_HOST gives the host db with no port"},
	}
	if runtime.GOOS == "linux" {
		cases = append(cases, struct{ env, args, want string }{"HOST=cache", "", "HOST=OTHER"})
	}
	split := func(s string) []string { return strings.FieldsFunc(s, func(r rune) bool { return r == ';' }) }
	for _, c := range cases {
		r := &rewriter{services: made.(*services).all}
		env, argv := r.rewrite(split(c.env), append([]string{"db"}, split(c.args)...))
		got := strings.Join(append(env, argv[1:]...), ";")
		if err := errors.Join(r.errs...); err != nil {
			got, _, _ = strings.Cut("error: "+err.Error(), ",")
		}
		if want := fill.Replace(c.want); got != want || argv[0] != "db" {
			t.Errorf("%s%s: got %s, want %s", c.env, c.args, got, want)
		}
	}
}
