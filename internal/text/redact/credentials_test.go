package redact

import "testing"

func TestCredentials(t *testing.T) {
	for in, want := range map[string]string{
		"dial postgres://app:p@ss@db:5432/shop failed":  "dial postgres://app:[hidden]@db:5432/shop failed",
		"host=db DB_PASSWORD=hunter2 sslmode=off":       "host=db DB_PASSWORD=[hidden] sslmode=off",
		`{"api_key": "a \" b", "n": 1}`:                 `{"api_key": [hidden], "n": 1}`,
		"GET /ready?token=abc&full=1":                   "GET /ready?token=[hidden]&full=1",
		"curl -H 'Authorization: Basic bWU6cHc=' x":     "curl -H 'Authorization: [hidden]' x",
		"bad Bearer abcd1234efgh given":                 "bad Bearer [hidden] given",
		"redis-server --masterpassword hunter2 --x":     "redis-server --masterpassword [hidden] --x",
		"jwt eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln ended": "jwt [hidden] ended",
		"password authentication failed on http://a:80": "password authentication failed on http://a:80",
	} {
		if got := Credentials(in); got != want {
			t.Errorf("Credentials(%q) = %q, want %q", in, got, want)
		}
	}
}
