package podspec

import (
	"slices"
	"strings"
	"testing"
)

func TestHostRefs(t *testing.T) {
	for _, c := range []struct{ key, text, want string }{
		{"DB", "db", "db"},
		{"DB", "DB:5432", "DB:5432"},
		{"URL", "db://db:db@db:5432/db?dbname=db", "db:5432"},
		{"URL", "postgres://db:1234@other/db", ""},
		{"URL", "jdbc:postgresql://db.shop.svc.cluster.local.:5432/x", "db.shop.svc.cluster.local.:5432"},
		{"DSN", "u:p@tcp(db:3306)/db", "db:3306"},
		{"DSN", "host=db user=db dbname=db", "db"},
		{"BROKERS", "db-0.db:9092,db-1.db:9092", "db-0.db:9092 db-1.db:9092"},
		{"TARGET", "dns:///db:50051", "db:50051"},
		{"", "nc -z ${HOST:-db} 5432", "db"},
		{"", "wait-for db:$PORT", "db"},
		{"", "psql -U db -d db", ""},
		{"", "psql -h db", "db"},
		{"app.yaml", "db:\n  host: db\n  user: db\n", "db"},
		{"app.json", `{"db": {"host": "db", "name": "db"}}`, "db"},
		{"DB_HOSTNAME", "db", "db"},
		{"DB_SERVICE_NAME", "db", "db"},
		{"POSTGRES_USER", "db", ""},
		{"POSTGRES_DB", "db", ""},
		{"DATA", "/var/lib/db", ""},
		{"", "--db --use-db $db my_db db=1 db:99999", ""},
	} {
		var got []string
		for _, ref := range (Setting{Key: c.key, Text: c.text}).HostRefs() {
			if label, _, _ := strings.Cut(ref.Host, "."); slices.Contains([]string{"db", "db-0", "db-1"}, label) {
				got = append(got, c.text[ref.Start:ref.End])
			}
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%s=%s: got %q, want %q", c.key, c.text, got, c.want)
		}
	}
}
