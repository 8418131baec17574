package redact

import (
	"fmt"
	"slices"
	"strings"
	"testing"
)

func TestOutputGivesTheLastLines(t *testing.T) {
	var o Output
	fmt.Fprint(&o, "one\ntwo ses")
	fmt.Fprint(&o, "ame\r\n\n  three\n")
	if got, want := o.LastLines(2, New("sesame")), []string{"two " + Hidden, "  three"}; !slices.Equal(got, want) {
		t.Errorf("%q, want %q", got, want)
	}
}

func TestOutputNeverShowsTheEndOfASecretThatItCut(t *testing.T) {
	const secret = "abcdefghijklmnop-SECRET"
	for shift := range len(secret) {
		var o Output
		fmt.Fprint(&o, strings.Repeat(secret, 1000), strings.Repeat(".", shift), "\nlast\n")
		if got := o.LastLines(2, New(secret)); !slices.Equal(got, []string{"last"}) {
			t.Errorf("shifted by %d: %.40q", shift, got)
		}
	}
}

func TestAnExcerptHasTheErrorAboveALongDump(t *testing.T) {
	for _, dumped := range []int{20, 5000} {
		var o Output
		fmt.Fprint(&o, "Error: an earlier one\nerror: password sesame is wrong\n")
		for range dumped {
			fmt.Fprint(&o, "    Error: null,\n")
		}
		want := []string{"error: password " + Hidden + " is wrong", "…", "    Error: null,"}
		if got := o.Excerpt(1, New("sesame")); !slices.Equal(got, want) {
			t.Errorf("%q, want %q", got, want)
		}
	}
}
