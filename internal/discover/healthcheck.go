package discover

import (
	"cmp"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/sonde/sonde/manifest"
)

// A Healthcheck is the check that an image or a Compose file declares.
type Healthcheck struct {
	// Source names it for people, as in "the image's HEALTHCHECK".
	Source string
	// Test has Docker's form: CMD and a command, CMD-SHELL and a script, or NONE.
	Test []string
	// NoCommand forbids running it, because it was written for an image and the
	// app runs on a host. Its URL can still be used.
	NoCommand bool
}

// command returns the check as an exec probe's command, or nil if there is none.
func (h Healthcheck) command() (argv []string) {
	switch {
	case len(h.Test) < 2 || h.NoCommand:
		return nil
	case h.Test[0] == "CMD-SHELL":
		argv = []string{"/bin/sh", "-c"}
	case h.Test[0] != "CMD":
		return nil
	}
	for _, word := range h.Test[1:] {
		argv = append(argv, Literal(word))
	}
	return argv
}

// Literal escapes the $(NAME) and $$ that the kubelet would expand in a command,
// an argument or a variable.
func Literal(s string) string {
	return strings.NewReplacer("$$", "$$$$", "$(", "$$(").Replace(s)
}

// plainRequest matches curl or wget with one URL, and no pipe or second command
// that could look at the reply.
var plainRequest = regexp.MustCompile(`^(?:\S*/)?(?:curl|wget) [^|;&$]*?["']?(https?://[^\s"'|;&$]+)["']?(?:[^|;&$]|>&)*(?:\|\| *(?:exit \d+|false))?$`)

// url returns the port and URL that the check requests from the app itself, if
// that is all that it does. An httpGet probe can then replace it, and needs no
// program in the image.
func (h Healthcheck) url() (port int32, u *url.URL) {
	if len(h.Test) < 2 {
		return 0, nil
	}
	match := plainRequest.FindStringSubmatch(strings.TrimSpace(strings.Join(h.Test[1:], " ")))
	if match == nil {
		return 0, nil
	}
	u, err := url.Parse(match[1])
	if err != nil || (!manifest.IsLoopback(u.Hostname()) && u.Hostname() != "0.0.0.0") {
		return 0, nil
	}
	number, err := strconv.ParseUint(cmp.Or(u.Port(), map[string]string{"http": "80", "https": "443"}[u.Scheme]), 10, 16)
	if err != nil {
		return 0, nil
	}
	return int32(number), u
}
