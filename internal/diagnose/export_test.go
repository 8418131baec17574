package diagnose

import "time"

// A busy machine must not make a trial miss its answer.
func init() { trialLimit = 2 * time.Second }
