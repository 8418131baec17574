package fix

import "testing"

func TestOnlyTheRandomPartOfAStringMayChange(t *testing.T) {
	const pem = "-----BEGIN CERTIFICATE-----\nMIIB\n"
	for _, c := range []struct {
		first, second, edited string
		want                  bool
	}{
		{"abc1", "abc2", "xyz", true},
		{"key=a\ntimeout=1\n", "key=b\ntimeout=1\n", "key=c\ntimeout=1\n", true},
		{"key=a\ntimeout=1\n", "key=b\ntimeout=1\n", "key=c\ntimeout=3\n", false},
		{"key=a\n", "key=b\n", "key=c\ntimeout=3\n", false},
		{`{"key":"a","timeout":1}`, `{"key":"b","timeout":1}`, `{"key":"c","timeout":3}`, false},
		{pem + "a\n-----END CERTIFICATE-----\n", pem + "b\n-----END CERTIFICATE-----\n", pem + "c\nd\n-----END CERTIFICATE-----\n", true},
	} {
		if got := keepsWhatIsFixed(c.first, c.second, c.edited); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
