package admin

import (
	"strings"
	"testing"
	"time"

	"github.com/doorstep/doorstep"
)

func TestAMismatchIsListedAndWarnsForAnHour(t *testing.T) {
	found := time.Date(2027, 1, 2, 12, 0, 0, 0, time.Local)
	mismatch := doorstep.Mismatch{Route: "/p/{id}", Time: found, Path: "/p/7", Age: 40 * time.Second, Tags: []string{"product:7", "<b>"}, Headers: []string{"Referer"}}
	for ago, warns := range map[time.Duration]bool{time.Minute: true, 2 * time.Hour: false} {
		var page strings.Builder
		if err := pageTemplate.Execute(&page, &report{Time: found.Add(ago), Mismatches: []doorstep.Mismatch{mismatch}}); err != nil {
			t.Fatal(err)
		}
		for _, want := range []string{"/p/{id}", "12:00:00 (" + ago.String() + " ago)", `href="?url=%2fp%2f7"`, "40s", "product:7, &lt;b&gt;", "Referer"} {
			if !strings.Contains(page.String(), want) {
				t.Errorf("after %v the page lacks %q", ago, want)
			}
		}
		if got := strings.Contains(page.String(), "have disagreed"); got != warns {
			t.Errorf("after %v the page warns: %v", ago, got)
		}
	}
}
