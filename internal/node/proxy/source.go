package proxy

import _ "embed"

// Source is the text of this package, from which Sonde builds its agent.
//
//go:embed proxy.go
var Source string
