package diagnose

import (
	"github.com/sonde/sonde/health"
	"github.com/sonde/sonde/internal/quirk"
)

// Discarded is [quirk.Discarded].
func Discarded(kind health.Kind) string { return quirk.Discarded(kind) }
