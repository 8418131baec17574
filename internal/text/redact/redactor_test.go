package redact

import (
	"encoding/base64"
	"strings"
	"testing"
)

func TestRedactorHidesEveryForm(t *testing.T) {
	r := New("Bearer tok-123456", `p"ä/s s&<1`, "Basic bWU6aHVudGVyMg==", "postgres://app:s3cr%40t@db/shop", "first line\nsecond line\n}\n", "abc", "tok-123456-longer")
	for in, want := range map[string]string{
		"got Bearer tok-123456.":       "got [hidden].",
		"bad token tok-123456":         "bad token [hidden]",
		"tok-123456-longer":            "[hidden]",
		`p"ä/s s&<1`:                   "[hidden]",
		`{"p":"p\"ä/s s&<1"}`:          `{"p":"[hidden]"}`,
		`p\"ä/s s\u0026\u003c1`:        "[hidden]",
		`p\"\u00e4/s s&<1`:             "[hidden]",
		`p\"\u00e4\/s s&<1`:            "[hidden]",
		"?p=p%22%C3%A4%2Fs+s%26%3C1":   "?p=[hidden]",
		"?p=p%22%C3%A4%2Fs%20s%26%3C1": "?p=[hidden]",
		"/p%22%C3%A4/s%20s&%3C1":       "/[hidden]",
		"dG9rLTEyMzQ1Ng==":             "[hidden]",
		"wrong password hunter2":       "wrong password [hidden]",
		"login with s3cr@t failed":     "login with [hidden] failed",
		"to /tok-1234…":                "to /[hidden]…",
		"> second line":                "> [hidden]",
		"abc } Bearer app":             "abc } Bearer app",
	} {
		if got := r.String(in); got != want {
			t.Errorf("String(%q) = %q, want %q", in, got, want)
		}
	}
}

func TestRedactorHidesAValueInsideLongerBase64(t *testing.T) {
	const password = "correct-horse"
	for _, user := range []string{"a:", "ab:", "abc:"} {
		encoded := base64.StdEncoding.EncodeToString([]byte(user + password + "\n"))
		got := New(password).String(encoded)
		if left := strings.Replace(got, Hidden, "", 1); len(encoded)-len(left) < len(password)*4/3-1 {
			t.Errorf("%s became %s", encoded, got)
		}
	}
}

func TestRedactorWithoutValuesChangesNothing(t *testing.T) {
	if got := New("", " \n").String("a b"); got != "a b" {
		t.Errorf("got %q", got)
	}
}
