package drill_test

import (
	"os"
	"regexp"
	"strings"
	"testing"
)

func TestTheManualListsEachReason(t *testing.T) {
	source, err := os.ReadFile("reason.go")
	if err != nil {
		t.Fatal(err)
	}
	manual, err := os.ReadFile("../../docs/results.md")
	if err != nil {
		t.Fatal(err)
	}
	reasons := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(string(source), -1)
	for _, reason := range reasons {
		if !strings.Contains(string(manual), "`"+reason[1]+"`") {
			t.Errorf("docs/results.md lacks %s", reason[1])
		}
	}
	if len(reasons) == 0 {
		t.Error("found no reason")
	}
}
