package cachekey

import (
	"fmt"
	"testing"
)

func TestAMemoStaysRightUnderAFloodAndKeepsWhatIsAskedFor(t *testing.T) {
	finds := 0
	m := memo[rule]{find: func(name string) rule { finds++; return rule{number: name[2] % 2} }}
	for i := range 5000 { // these differ only where the hash does not look
		name := fmt.Sprintf("X-%d%04d-flooding-name", i%10, i)
		if got := m.of(name); int(got.number) != i%2 {
			t.Fatalf("got %v for %q", got, name)
		}
	}
	finds = 0
	for range 2000 {
		m.of("X-00000-flooding-same")
	}
	if finds > 400 {
		t.Errorf("a name in use was worked out %d times", finds)
	}
}
