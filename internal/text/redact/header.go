package redact

import "strings"

// IsPublicHeader recognises headers with values such as "https" and "close".
// Hiding those words would make other messages unreadable.
func IsPublicHeader(name, value string) bool {
	switch strings.ToLower(name) {
	case "accept", "accept-encoding", "cache-control", "connection", "content-type", "x-forwarded-proto":
		return true
	case "host":
		return value == "localhost" || value == "127.0.0.1"
	}
	return false
}
