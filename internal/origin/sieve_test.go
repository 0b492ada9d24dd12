package origin

import "testing"

func FuzzASieveRulesOutNothingThatIsThere(f *testing.F) {
	f.Add("abc", "192.0.2.217", "")
	f.Add("1234567", "a text of more than two strides", "xyz")
	f.Fuzz(func(t *testing.T, before, text, after string) {
		if !newSieve([]byte(before + text + after)).mayHold(text) {
			t.Errorf("%q was ruled out after %d bytes", text, len(before))
		}
	})
}

func TestASieveRulesOutALongText(t *testing.T) {
	if newSieve([]byte(`{"id":7,"name":"a product","price":1999}`)).mayHold("4bf92f3577b34da6a3ce929d0e0e4736") {
		t.Error("a trace ID was not ruled out")
	}
}
