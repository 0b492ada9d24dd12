package cachekey

import (
	"fmt"
	"testing"
)

func TestAMemoStaysRightUnderAFloodAndKeepsWhatIsAskedFor(t *testing.T) {
	var m memo[bool]
	finds := 0
	find := func(name string) bool { finds++; return name[2]%2 == 0 }
	for i := range 5000 { // these differ only where the hash does not look
		name := fmt.Sprintf("X-%d%04d-flooding-name", i%10, i)
		if got := m.get(name, find); got != (i%2 == 0) {
			t.Fatalf("got %v for %q", got, name)
		}
	}
	finds = 0
	for range 2000 {
		m.get("X-00000-flooding-same", find)
	}
	if finds > 400 {
		t.Errorf("a name in use was worked out %d times", finds)
	}
}
