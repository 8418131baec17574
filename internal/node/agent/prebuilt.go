//go:build prebuiltagent

package agent

import _ "embed"

// A release builds these files first: see .goreleaser.yaml.
var (
	//go:embed prebuilt/amd64.gz
	amd64Program []byte
	//go:embed prebuilt/arm64.gz
	arm64Program []byte
)

func init() { prebuilt = map[string][]byte{"amd64": amd64Program, "arm64": arm64Program} }
