package health

import "testing"

func TestAnUnknownKindDoesNotPanic(t *testing.T) {
	const kind = Kind(9)
	if kind.String() != "kind 9" || kind.Title() != "Kind 9" || (Checks{Liveness: &Check{}}).Get(kind) != nil {
		t.Errorf("%s, %s", kind, kind.Title())
	}
}
