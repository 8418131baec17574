package text

import (
	"testing"
	"time"
)

func TestFormats(t *testing.T) {
	for _, tc := range []struct{ got, want string }{
		{Clean("a\x1b[2J\r\nb\tc\u009b\u202ed\x00é"), "a[2J b cdé"},
		{Clean("bad \xff byte"), "bad \ufffd byte"},
		{Shorten("ééééé", 5), "ééééé"},
		{Shorten("éééééé", 5), "éééé…"},
		{Seconds(0), "0 s"},
		{Seconds(420 * time.Microsecond), "0.4 ms"},
		{Seconds(85 * time.Millisecond), "85 ms"},
		{Seconds(999900 * time.Microsecond), "1 s"},
		{Seconds(2540 * time.Millisecond), "2.5 s"},
		{Seconds(time.Hour), "3600 s"},
		{Count(1, "restart"), "1 restart"},
		{Count(0, "restart"), "0 restarts"},
		{List(nil), ""},
		{QuotedList([]string{"a", "b", "c"}), `"a", "b" and "c"`},
		{Palette(false).Bad("x"), "x"},
		{Palette(true).Bad("x"), "\x1b[31mx\x1b[0m"},
	} {
		if tc.got != tc.want {
			t.Errorf("got %q, want %q", tc.got, tc.want)
		}
	}
}

func TestCleanDisarmsTheCommandsOfCISystems(t *testing.T) {
	const in, want = "::error::a ##[error]b ##vso[task.complete]", ": :error::a # #[error]b # #vso[task.complete]"
	const kept = " [::1]:80 std::error::Error ## title"
	if got := Clean(in + kept); got != want+kept {
		t.Errorf("got %q", got)
	}
}
