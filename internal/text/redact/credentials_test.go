package redact

import (
	"cmp"
	"strings"
	"testing"
)

func TestCredentialsAreHiddenByTheirForm(t *testing.T) {
	for in, want := range map[string]string{
		"dial postgres://app:p@ss@db:5432/shop failed":  "dial postgres://app:[hidden]@db:5432/shop failed",
		"https://0123456789abcdef@errors.example/1":     "https://[hidden]@errors.example/1",
		"app:hunter2@tcp(db:3306)/shop":                 "app:[hidden]@tcp(db:3306)/shop",
		"POST https://hooks.example.com/services/T0/B0": "POST https://hooks.example.com/services/[hidden]",
		"host=db DB_PASS=hunter2 sslmode=off":           "host=db DB_PASS=[hidden] sslmode=off",
		"SECRET_KEY_BASE=a smtpPw = b":                  "SECRET_KEY_BASE=[hidden] smtpPw = [hidden]",
		`{"api_key": "a \" b", "n": 1}`:                 `{"api_key": [hidden], "n": 1}`,
		`{\"password\":\"a b\"}`:                        `{\"password\":[hidden]}`,
		"  password: swordfish":                         "  password: [hidden]",
		`url=http://a/ready?token=abc&full=1`:           `url=http://a/ready?token=[hidden]&full=1`,
		`Get "http://a/?sig=abc": EOF`:                  `Get "http://a/?sig=[hidden]": EOF`,
		"curl -H 'Authorization: Basic bWU6cHc=' x":     "curl -H 'Authorization: [hidden]' x",
		"bad Bearer abcd1234efgh given":                 "bad Bearer [hidden] given",
		"redis-server --requirepass hunter2 --x":        "redis-server --requirepass [hidden] --x",
		"jwt eyJhbGciOiJub25lIn0.eyJhIjoxfQ.c2ln ended": "jwt [hidden] ended",

		"image shop:1.2@sha256:0123abcd":                    "",
		"password authentication failed on http://a:80":     "",
		"open /run/token: no such file":                     "",
		"dial tcp auth-token:8080: lookup auth: not found":  "",
		"TOKEN_TTL=300 PASSWORD_FILE=/run/pw bypass=cache":  "",
		"AUTH=true TOKEN=$(TOKEN) --env DB_PASSWORD=VALUE":  "",
		`container "token": it exits, secret.yaml:3:4: bad`: "",
	} {
		if got := New().String(in); got != cmp.Or(want, in) {
			t.Errorf("String(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestToolError(t *testing.T) {
	for _, message := range []string{
		"yaml: unknown anchor 'CANARY' referenced",
		`yaml: invalid map key: map[interface {}]interface {}{"CANARY":interface {}(nil)}`,
		"yaml: cannot decode !!str `CANARY` as a !!int",
		`failed parsing --set data: key "CANARY" has no value`,
		"loading KV pairs: literal sources [a=CANARY CANARY]: invalid literal source CANARY, expected key=value",
		"failed to read .env: line 3: unterminated quoted value \"CANARY\nB=CANARY",
		`failed to read .env: line 1: unexpected character "!" in variable name "CANARY!"`,
		`failed to read .env: Invalid template: "pa${CANARY"`,
		"invalid interpolation format for services.web.environment.A.\nYou may need to escape any $ with another $.\n${CANARY",
	} {
		if got := ToolError(message); strings.Contains(got, "CANARY") || got[:12] != message[:12] {
			t.Errorf("got %q", got)
		}
	}
}

func TestIsPlain(t *testing.T) {
	for want, variables := range map[bool][]string{
		true: {
			"PORT=8080", "DEBUG=true", "AUTH=off", "EMPTY=", "LOG_LEVEL=debug", "NODE_ENV=production", "DB_HOST=db",
			"HEAP=512m",
			"TZ=Europe/Oslo", "CACHE=redis:6379", "REDIS_URL=redis://cache:6379/0", "API=https://api.example.com",
			"DATA=/var/lib/app", "PASSWORD_FILE=/run/secrets/db", "DB=jdbc:postgresql://db/shop",
		},
		false: {
			"SMTP_PW=word", "JWT_SIGNING=word", "APP_SALT=1234", "STRIPE=sk_live_abc", "SEED=83749201",
			"GREETING=hello",
			"HOOK_URL=https://example.com/abc", "DB_URL=postgres://u:p@db/x", "API_URL=http://api/?k=v",
			"API_USER=AKIA1234EXAMPLE",
			"PASSWORD=$ABC", "PASSWORD=file:abc",
		},
	} {
		for _, variable := range variables {
			if name, value, _ := strings.Cut(variable, "="); IsPlain(name, value) != want {
				t.Errorf("IsPlain(%s) = %v", variable, !want)
			}
		}
	}
}
